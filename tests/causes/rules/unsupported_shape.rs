use crate::harness::{Program, program, run};

#[test]
fn cudnn_9_names_its_limit() {
    let text = "DNN(SOFTMAX(NULL, ALLOC(MIB), 140000)); // here";
    run(text)
        .is_placed("CUDNN_STATUS_NOT_SUPPORTED")
        .finds("unsupported-shape", "observed")
        .says("nBlocks.y > 65535")
        .says("140,000")
        .blames(Some("library"));
}

#[test]
fn cudnn_8_passes_on_the_drivers_refusal() {
    let text = "DNN(SOFTMAX(NULL, ALLOC(MIB), 140000)); // here";
    Program { cudnn: 8, ..program(text) }
        .run()
        .is_placed("CUDNN_STATUS_EXECUTION_FAILED")
        .finds("unsupported-shape", "observed")
        .says("grid.y is 140,000");
}

#[test]
fn a_reason_that_only_relays_is_no_limit() {
    let text = "fakeCudnnRefuse(3000, \"Warning: CUDNN_STATUS_NOT_SUPPORTED; Reason: ptrDesc->finalize()\");
        DNN(ADD(NULL, ALLOC(MIB)));";
    run(text).finds("unsupported-shape", "inferred");
}

#[test]
fn not_a_gpu_that_the_library_does_not_support() {
    let text = "fakeCudnnRefuse(3007, NULL);
        DNN(ADD(NULL, ALLOC(MIB)));";
    run(text).finds("arch-mismatch", "inferred").does_not_claim("unsupported-shape");
}

#[test]
fn not_a_launch_that_an_earlier_call_had_refused() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        SOFTMAX(NULL, x, 140000);
        fakeCudnnRefuse(8, NULL);
        DNN(ADD(NULL, x));";
    Program { cudnn: 8, ..program(text) }.run().shows_no_sign_of("unsupported-shape");
}
