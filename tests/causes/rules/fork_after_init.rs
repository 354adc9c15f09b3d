use crate::harness::run;

#[test]
fn a_child_uses_cuda() {
    let text = "pid_t child = fork();
        if (child) return status_of(child) != 0;
        ALLOC(MIB); // here";
    run(text).is_placed("cudaErrorInitializationError").finds("fork-after-init", "observed");
}

#[test]
fn a_child_uses_a_library() {
    let text = "pid_t child = fork();
        if (child) return status_of(child) != 0;
        BLAS(cublasCreate_v2(&(Handle){0})); // here";
    run(text).is_placed("CUBLAS_STATUS_NOT_INITIALIZED").finds("fork-after-init", "inferred");
}

#[test]
fn not_a_child_that_was_forked_first() {
    let text = "int main(void) {
            pid_t child = fork();
            if (child) return status_of(child) != 0;
            ALLOC(MIB);
        }";
    run(text).does_not_claim("fork-after-init");
}
