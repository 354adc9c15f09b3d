use crate::harness::run;

#[test]
fn the_pointer_that_is_too_odd_for_its_type_comes_first() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        FAIL_WITH(716);
        LAUNCH(SCRIPTED(\"_Z4packPiP6float4\", 8, 8), NULL, &(CUdeviceptr){x + 4}, &(CUdeviceptr){x + 8}); // here
        SYNC();";
    let run = run(text);
    run.is_placed("cudaErrorMisalignedAddress").finds("misaligned-access", "inferred");
    run.assert_says("/findings/0/evidence/0", "parameter 2 (float4*)");
}

#[test]
fn a_library_says_so() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        BLAS(MATMUL(x, NULL, x + 4, 1024));";
    run(text).finds("misaligned-access", "inferred").shows_no_sign_of("workspace-too-small");
}

#[test]
fn not_a_pointer_that_the_kernel_has_run_with() {
    let text = "CUfunction scale = SCRIPTED(\"scale\", 8);
        CUdeviceptr x = ALLOC(MIB) + 4;
        LAUNCH(scale, NULL, &x);
        FAIL_WITH(716);
        LAUNCH(scale, NULL, &x);
        SYNC();";
    let run = run(text);
    run.finds("misaligned-access", "inferred").says("an offset that the kernel computes");
    run.assert_is("/findings/0/evidence", vec!["the GPU reported a misaligned address"]);
}

#[test]
fn not_an_odd_pointer_beside_another_error() {
    let text = "FAIL_WITH(700);
        LAUNCH(SCRIPTED(\"scale\", 8), NULL, &(CUdeviceptr){ALLOC(MIB) + 1});
        SYNC();";
    run(text).shows_no_sign_of("misaligned-access");
}
