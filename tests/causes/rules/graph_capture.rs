use crate::harness::run;

#[test]
fn the_call_that_broke_the_capture_is_named_and_not_its_end() {
    let text = "CUstream stream = apart();
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        cuStreamSynchronize(stream); // here
        MUST(cuStreamEndCapture(stream, &(CUgraph){0}));";
    run(text).is_placed("cudaErrorStreamCaptureUnsupported").finds("graph-capture", "observed");
}

#[test]
fn a_library_sets_itself_up_inside_a_capture() {
    let text = "CHECK(cuStreamBeginCapture_v2(apart(), 0));
        BLAS(cublasCreate_v2(&(Handle){0})); // here";
    run(text)
        .is_placed("CUBLAS_STATUS_NOT_INITIALIZED")
        .finds("graph-capture", "inferred")
        .says("cuMemAlloc failed");
}

#[test]
fn not_a_capture_that_the_program_gave_up() {
    let text = "CUstream stream = apart();
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        cuStreamSynchronize(stream);
        cuStreamEndCapture(stream, &(CUgraph){0});
        NOOP(stream);
        SYNC();
        return 1;";
    run(text).finds_nothing();
}
