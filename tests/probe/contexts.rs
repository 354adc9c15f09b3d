//! Several contexts, their ends, and the ends of processes.

use crate::scene::{MODES, build, job_in, run};
use crate::support::Driver;

#[test]
fn work_on_another_device_is_no_candidate() {
    let run = run("BUSY(NULL);
        gpu = open_gpu(1);
        DOOMED(NULL); // culprit
        return finish();");
    run.assert_exact();
    run.assert_is("/fault/device", 1);
}

#[test]
fn work_in_another_context_is_no_candidate() {
    run("CUcontext other;
        BUSY(NULL);
        CHECK(cuCtxCreate_v2(&other, 0, 0));
        START(WAITER(\"own\"), NULL, &go, 700); // culprit
        return finish();")
    .assert_exact();
}

#[test]
fn an_error_in_a_context_without_work_blames_no_launch_elsewhere() {
    run("BUSY(NULL); gpu = open_gpu(1); fakePoison(NULL, 719); return finish();")
        .assert_nothing_blamed();
}

#[test]
fn a_launch_on_another_contexts_stream_leaves_the_current_one_alone() {
    run("CUstream stream = apart();
        CUcontext current, other = open_gpu(1).context;
        NOOP(stream);
        DOOMED(stream); // culprit
        CHECK(cuCtxGetCurrent(&current));
        EXPECT(current, other);
        CHECK(cuCtxSetCurrent(gpu.context));
        return finish();")
    .assert_exact();
}

#[test]
fn breadcrumbs_are_set_up_again_after_each_reset() {
    for mode in MODES {
        let text = "for (int i = 0; i < 70; i++) {
                NOOP(NULL); NOOP(apart());
                CHECK(i % 2 ? cuDevicePrimaryCtxReset_v2(0) : cuDevicePrimaryCtxRelease_v2(0));
                if (i % 2) CHECK(cuDevicePrimaryCtxRelease_v2(0));
                gpu = open_gpu(0);
            }
            NOOP(NULL);
            LAUNCH(gpu.fault, NULL, &(int){700}); // culprit
            LAUNCH(gpu.noop, NULL);
            return finish();";
        job_in(mode, text).finish().assert_exact();
    }
}

#[test]
fn a_release_that_is_not_the_last_ends_nothing() {
    run("open_gpu(0);
        DOOMED(NULL); // culprit
        CHECK(cuDevicePrimaryCtxRelease_v2(0));
        NOOP(NULL);
        return finish();")
    .assert_exact();
}

#[test]
fn a_destroyed_contexts_handle_can_be_used_again() {
    run("for (int i = 0; i < 3; i++) {
            CUcontext context;
            CHECK(cuCtxCreate_v2(&context, 0, 0));
            CHECK(LAUNCH(KERNEL(\"own\", fakeNoop, 0), NULL));
            CHECK(cuCtxDestroy_v2(context));
        }
        return finish();")
    .assert_clean(3);
}

#[test]
fn a_fault_outlives_the_reset_that_clears_it() {
    let run = run("DOOMED(NULL); // culprit
        int status = finish();
        CHECK(cuDevicePrimaryCtxReset_v2(0));
        gpu = open_gpu(0);
        NOOP(NULL);
        CHECK(finish());
        return status;");
    run.assert_exact();
}

#[test]
fn a_forked_child_leaves_its_parents_recording_alone() {
    run("DOOMED(NULL); // culprit
        pid_t child = fork();
        if (!child) exit(LAUNCH(gpu.noop, NULL) != 3);
        CHECK(status_of(child));
        NOOP(NULL);
        return finish();")
    .assert_exact();
}

#[test]
fn a_child_forked_before_cuda_is_watched() {
    run("int main(void) {
            pid_t child = fork();
            gpu = open_gpu(0);
            NOOP(NULL);
            if (child) return finish() + WEXITSTATUS(status_of(child));
            DOOMED(NULL); // culprit
            return finish();
        }")
    .assert_exact();
}

#[test]
fn recording_starts_again_after_exec() {
    let run = run("int main(int count, char **arguments) {
            gpu = open_gpu(0);
            NOOP(NULL);
            if (count == 1) {
                BUSY(NULL);
                execv(arguments[0], (char *[]){arguments[0], \"again\", NULL});
            }
            DOOMED(NULL); // culprit
            return finish();
        }");
    run.assert_exact();
    run.assert_is("/launches", 4);
}

#[test]
fn an_exec_that_drops_the_probe_is_not_called_clean() {
    let run = run("int main(int count, char **arguments) {
            if (count == 1) {
                unsetenv(\"LD_PRELOAD\");
                execv(arguments[0], (char *[]){arguments[0], \"again\", NULL});
            }
            gpu = open_gpu(0);
            NOOP(NULL);
            return finish();
        }");
    assert!(run.status.success(), "{run}");
    run.assert_is("/outcome", "unknown");
}

/// Each child has to get through a first CUDA call, whatever the other threads were doing.
#[test]
fn a_fork_storm_hangs_no_child() {
    let run = run("static void churn(void) {
            CUfunction missing;
            while (!fakeAwait(&go, 0)) EXPECT(cuModuleGetFunction(&missing, gpu.module, \"missing\"), 500);
        }
        SCENE {
            pthread_t threads[] = {spawn(churn), spawn(churn)};
            for (int i = 0; i < 200; i++) {
                NOOP(NULL);
                pid_t child = fork();
                if (!child) alarm(20), _exit(cuInit(0) != 3);
                CHECK(status_of(child));
            }
            raise_flag(&go);
            join(threads[0]), join(threads[1]);
            return finish();
        }");
    run.assert_clean(200);
}

/// glibc leaves the lock of `dl_iterate_phdr` held in the child of such a fork.
#[test]
fn a_fork_while_the_probe_reads_the_loaders_list_hangs_no_child() {
    let text = r#"#include <link.h>
        typedef int Visit(struct dl_phdr_info *, size_t, void *);
        static __thread bool armed;
        static int inside, forked;
        static int linger(struct dl_phdr_info *module, size_t size, void *data) {
            raise_flag(&inside);
            fakeAwait(&forked, 200);
            return 1;
        }
        int dl_iterate_phdr(Visit *visit, void *data) {
            int (*real)(Visit *, void *) = dlsym(RTLD_NEXT, "dl_iterate_phdr");
            if (armed) armed = false, real(linger, NULL);
            return real(visit, data);
        }
        static void launch(void) { armed = true; NOOP(NULL); raise_flag(&inside); }
        SCENE {
            NOOP(NULL);
            pthread_t thread = spawn(launch);
            AWAIT(&inside);
            pid_t child = fork();
            if (!child) alarm(10), _exit(dl_iterate_phdr(linger, NULL) != 1);
            raise_flag(&forked);
            join(thread);
            CHECK(status_of(child));
            return finish();
        }"#;
    let driver = Driver::current();
    driver.run(&[], build(&driver, text, &["-rdynamic"]), &[]).assert_clean(2);
}

#[test]
fn more_contexts_than_pages_are_owned_up_to() {
    let run = run("for (int i = 0; i < 70; i++) {
            CHECK(cuCtxCreate_v2(&gpu.context, 0, 0));
            CHECK(LAUNCH(KERNEL(\"own\", fakeNoop, 0), NULL));
            CHECK(cuCtxPopCurrent_v2(NULL));
        }
        CHECK(cuCtxSetCurrent(gpu.context));
        START(WAITER(\"last\"), NULL, &go, 700); // culprit
        return finish();");
    run.assert_culprit_suspected();
    run.assert_says("/unseen", "breadcrumbs");
}
