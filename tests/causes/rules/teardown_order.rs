use crate::harness::program;

#[test]
fn an_exit_handler_finds_cuda_gone() {
    let text = "static void release(void) {
            CUresult error = cuMemFree_v2(0); // here
            fprintf(stderr, \"CUDA error: %s\\n\", error_text(error));
            abort();
        }
        SCENE { return atexit(release); }";
    program(text)
        .job()
        .env("FAKE_CUDA_FAIL", "cuMemFree_v2:4")
        .judge()
        .is_placed("cudaErrorCudartUnloading")
        .finds("teardown-order", "observed")
        .says("exit handler");
}

#[test]
fn a_thread_outlives_main() {
    let text = "static void work(void) {
            fprintf(stderr, \"CUDA error: %s\\n\", error_text(cuMemFree_v2(0)));
            abort();
        }
        static void linger(void) { join(spawn(work)); }
        SCENE { return atexit(linger); }";
    program(text)
        .job()
        .env("FAKE_CUDA_FAIL", "cuMemFree_v2:4")
        .judge()
        .finds("teardown-order", "inferred")
        .says("join that thread");
}

#[test]
fn not_quiet_clean_up_after_another_failure() {
    let text = "static void release(void) { cuMemFree_v2(0); }
        SCENE { return atexit(release) + 7; }";
    program(text).job().env("FAKE_CUDA_FAIL", "cuMemFree_v2:4").judge().finds_nothing();
}
