use crate::harness::{Program, program, run};

#[test]
fn cudnn_says_so() {
    let text = "DNN(CONVOLVE(NULL, ALLOC(MIB), ALGORITHM_FFT, 0, 0)); // here";
    for cudnn in [8, 9] {
        let run = Program { cudnn, ..program(text) }.run();
        run.is_placed("CUDNN_STATUS_BAD_PARAM").finds("workspace-too-small", "observed");
        run.says("workSpaceSizeInBytes < requiredWorkspace")
            .says("given 0 bytes")
            .blames(Some("program"));
    }
}

#[test]
fn cublas_lt_says_so() {
    let text = "BLAS(MATMUL(ALLOC(MIB), NULL, 0, 4096));";
    run(text).finds("workspace-too-small", "observed").says("cuBLAS's own reason");
}

#[test]
fn not_another_reason_for_a_call_with_no_workspace() {
    let text = "fakeCudnnRefuse(2000, \"Warning: CUDNN_STATUS_NOT_SUPPORTED; Reason: workSpaceSize < requiredWorkSpace\\n\"
                              \"Error: CUDNN_STATUS_BAD_PARAM; Reason: xDesc.dataType != wDesc.dataType\");
        DNN(CONVOLVE(NULL, ALLOC(MIB), ALGORITHM_IMPLICIT, 0, 0));";
    run(text)
        .finds("bad-parameter", "inferred")
        .says("xDesc.dataType")
        .shows_no_sign_of("workspace-too-small");
}

#[test]
fn not_a_refusal_with_no_reason() {
    let text = "fakeCudnnRefuse(2000, NULL);
        DNN(CONVOLVE(NULL, ALLOC(MIB), ALGORITHM_IMPLICIT, 0, 0));";
    run(text).does_not_claim("workspace-too-small");
}
