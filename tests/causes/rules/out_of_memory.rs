use crate::harness::{Program, program, run};

#[test]
fn the_largest_holder_is_named() {
    let text = "ALLOC(14 * GIB); // culprit
        ALLOC(4 * GIB); // here";
    run(text)
        .is_placed("cudaErrorMemoryAllocation")
        .finds("out-of-memory", "observed")
        .says("asked for 4 GiB with 2 GiB")
        .names_the_culprit()
        .blames(Some("program"));
}

#[test]
fn one_request_is_larger_than_the_gpu() {
    let text = "ALLOC(100 * GIB);";
    run(text).finds("out-of-memory", "observed").says("larger than the whole GPU");
}

#[test]
fn cublas_calls_it_a_failed_allocation() {
    let text = "ALLOC(16 * GIB - MIB); // culprit
        BLAS(cublasCreate_v2(&(Handle){0})); // here";
    run(text)
        .is_placed("CUBLAS_STATUS_ALLOC_FAILED")
        .finds("out-of-memory", "observed")
        .names_the_culprit();
}

#[test]
fn cudnn_calls_it_an_internal_error() {
    let text = "ALLOC(16 * GIB - MIB);
        DNN(cudnnCreate(&(Handle){0})); // here";
    for cudnn in [8, 9] {
        let run = Program { cudnn, ..program(text) }.run();
        run.is_placed("CUDNN_STATUS_INTERNAL_ERROR")
            .finds("out-of-memory", "observed")
            .says("asked for 64 MiB");
    }
}

#[test]
fn the_address_space_is_limited() {
    let text = "int main(void) { MUST(cuInit(0)); }";
    program(text)
        .job()
        .env("FAKE_CUDA_FAIL", "cuInit:2")
        .judge()
        .finds("out-of-memory", "inferred")
        .says("ulimit -v")
        .blames(Some("environment"));
}

#[test]
fn not_a_library_error_with_plenty_free() {
    let text = "fakeCublasRefuse(3, NULL);
        BLAS(GEMM(NULL, ALLOC(MIB), 512, 512));";
    run(text).does_not_claim("out-of-memory");
}

#[test]
fn not_a_request_that_was_retried_smaller() {
    let text = "CUdeviceptr x;
        for (size_t size = 64 * GIB; cuMemAlloc_v2(&x, size);) size /= 2;
        return 1;";
    run(text).finds_nothing();
}
