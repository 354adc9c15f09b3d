use crate::harness::{program, run};

#[test]
fn the_image_is_for_an_older_gpu() {
    let text = "MUST(cuModuleLoadData(&(CUmodule){0}, fatbin(2, 80))); // here";
    run(text)
        .is_placed("cudaErrorNoKernelImageForDevice")
        .finds("arch-mismatch", "observed")
        .says("holds sm_80")
        .says("code=sm_90")
        .blames(Some("environment"));
}

#[test]
fn a_librarys_own_kernel_does_not_load() {
    let text = "fakeCublasImage(fatbin(2, 75));
        BLAS(GEMM(NULL, ALLOC(MIB), 512, 512)); // here";
    run(text)
        .is_placed("CUBLAS_STATUS_EXECUTION_FAILED")
        .finds("arch-mismatch", "inferred")
        .says("sm_75");
}

#[test]
fn a_variable_rules_out_the_code_that_fits() {
    let text = "MUST(cuModuleLoadData(&(CUmodule){0}, fatbin(2, 90)));";
    program(text)
        .job()
        .env("CUDA_FORCE_PTX_JIT", "1")
        .judge()
        .finds("arch-mismatch", "inferred")
        .says("unset CUDA_FORCE_PTX_JIT");
}

#[test]
fn not_ptx_that_is_too_new_for_the_driver() {
    let text = "CUresult error = cuLibraryLoadData(&(CUlibrary){0}, fatbin(1, 90), NULL, NULL, 0, NULL, NULL, 0);
        return fprintf(stderr, \"error %d: CUDA_ERROR_UNSUPPORTED_PTX_VERSION\\n\", error) > 0;";
    program(text)
        .job()
        .env("FAKE_CUDA_FAIL", "cuLibraryLoadData:222")
        .judge()
        .finds("driver-too-old", "observed")
        .says("PTX 9.1")
        .does_not_claim("arch-mismatch");
}

#[test]
fn not_an_image_that_had_a_fallback() {
    let text = "cuModuleLoadData(&(CUmodule){0}, fatbin(2, 80));
        NOOP(NULL);
        return 1;";
    run(text).finds_nothing();
}
