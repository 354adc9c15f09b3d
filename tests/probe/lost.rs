//! The ring laps while gpudiag is stopped.

use crate::scene::{job, run};

/// The program stops gpudiag, its parent, before its first CUDA call, and lets it go on at exit.
fn while_stopped(body: &str) -> String {
    let stop = r#"
        static bool is_stopped(pid_t process) {
            char path[64], state = 0;
            sprintf(path, "/proc/%d/stat", process);
            FILE *file = fopen(path, "r");
            EXPECT(fscanf(file, "%*d (gpudiag) %c", &state), 1);
            fclose(file);
            return state == 'T';
        }
        static void resume(void) { kill(getppid(), SIGCONT); }
        __attribute__((constructor)) static void stop(void) {
            EXPECT(is_stopped(getppid()), false);
            atexit(resume);
            CHECK(kill(getppid(), SIGSTOP));
            while (!is_stopped(getppid())) sched_yield();
        }
        /* 24 MB of parameters, all of it finished on return. */
        static void lap(CUstream stream) {
            static char bytes[4000];
            CUfunction wide = KERNEL("wide", fakeNoop, sizeof bytes);
            for (int i = 0; i < 6000; i++) CHECK(LAUNCH(wide, stream, bytes));
            CHECK(cuStreamSynchronize(stream));
        }"#;
    format!("{stop}\nSCENE {{\n{body}\n}}")
}

#[test]
fn a_healthy_run_counts_its_launches_and_reports_the_loss() {
    let run = run(&while_stopped("lap(NULL); return finish();"));
    run.assert_clean(6000);
    run.assert_says("/unseen", "records");
}

#[test]
fn losing_finished_work_costs_no_certainty() {
    let run = run(&while_stopped(
        "lap(NULL);
        DOOMED(NULL); // culprit
        NOOP(NULL);
        return finish();",
    ));
    run.assert_exact();
    run.assert_is("/fault/kernel", "wait_flag");
    run.assert_is("/fault/launch", 6001);
    run.assert_says("/unseen", "records");
}

#[test]
fn losing_a_running_launch_does_not_shift_the_blame_to_another_stream() {
    run(&while_stopped("DOOMED(apart()); lap(NULL); BUSY(NULL); return finish();"))
        .assert_nothing_blamed();
}

#[test]
fn losing_a_running_launch_does_not_shift_the_blame_to_the_next() {
    run(&while_stopped("DOOMED(NULL); lap(apart()); NOOP(NULL); return finish();"))
        .assert_nothing_blamed();
}

#[test]
fn losing_the_record_of_unrecorded_work_does_not_shift_the_blame() {
    let late = "static CUresult late(const void *params) { fakeAwait(&go, 60000); return 700; }";
    let body = "CHECK(cuLaunchGrid(KERNEL(\"late\", late, 0), 1, 1));
        lap(apart()); BUSY(apart());
        return finish();";
    run(&format!("{late}{}", while_stopped(body))).assert_nothing_blamed();
}

#[test]
fn a_loss_does_not_hide_mps() {
    let text = while_stopped("lap(NULL); BUSY(NULL); fakePoison(NULL, 700); return finish();");
    job(&text).env("FAKE_CUDA_MPS", "1").finish().assert_nothing_blamed();
}

#[test]
fn the_first_error_is_pinned_even_if_its_record_is_lost() {
    let run = run(&while_stopped(
        "LAUNCH(gpu.fault, NULL, &(int){716});
        int status = finish();
        gpu = open_gpu(1);
        lap(NULL);
        BUSY(NULL);
        return status;",
    ));
    run.assert_is("/fault/error", "cudaErrorMisalignedAddress");
    run.assert_nothing_blamed();
}

#[test]
fn a_second_error_does_not_take_the_place_of_a_lost_first() {
    let run = run(&while_stopped(
        "LAUNCH(gpu.fault, NULL, &(int){716});
        finish();
        gpu = open_gpu(1);
        lap(NULL);
        DOOMED(NULL);
        return finish();",
    ));
    run.assert_is("/fault/error", "cudaErrorMisalignedAddress");
    run.assert_nothing_blamed();
}
