//! The probe causes no deadlock, and the sync modes say what they are worth.

use crate::scene::{job, job_in};

const SYNC_MODES: [&str; 2] = ["stream-sync", "sync"];

/// The first kernel faults unless the second one runs beside it.
const HANDSHAKE: &str =
    "static CUresult wait_for_peer(const void *params) { return fakeAwait(&go, 30000) ? 0 : 702; }
    SCENE {
        CUstream a = apart(), b = apart();
        NOOP(a); NOOP(b);
        CHECK(LAUNCH(KERNEL(\"wait_for_peer\", wait_for_peer, 0), a));
        NOOP(b);
        CHECK(LAUNCH(gpu.set_flag, b, &(int *){&go}));
        return cuCtxSynchronize() ? 3 : 0;
    }";

#[test]
fn a_kernel_may_wait_for_later_work_on_any_number_of_queues() {
    for queues in ["1", "2", "8"] {
        job(HANDSHAKE).env("CUDA_DEVICE_MAX_CONNECTIONS", queues).finish().assert_clean(5);
    }
}

#[test]
fn the_sync_modes_stop_waiting_for_such_a_kernel_and_say_so() {
    for (mode, queues) in SYNC_MODES.into_iter().zip(["1", "8"]) {
        let run = job_in(mode, HANDSHAKE).env("CUDA_DEVICE_MAX_CONNECTIONS", queues).finish();
        run.assert_clean(5);
        run.assert_says("/unseen", "stopped waiting");
    }
}

#[test]
fn a_thread_that_waits_does_not_keep_its_turn_for_good() {
    let text = "static int started;
        static void other(void) { AWAIT(&started); CHECK(LAUNCH(gpu.set_flag, apart(), &(int *){&go})); }
        SCENE {
            pthread_t thread = spawn(other);
            CHECK(LAUNCH(gpu.wait_flag, apart(), UNTIL(&go, 0, &started)));
            join(thread);
            EXPECT(fakeAwait(&go, 30000), true);
            return finish();
        }";
    job_in("sync", text).finish().assert_clean(2);
}

#[test]
fn one_queue_still_gives_an_exact_place() {
    let text = "NOOP(NULL);
        DOOMED(NULL); // culprit
        NOOP(NULL); NOOP(apart());
        return finish();";
    job(text).env("CUDA_DEVICE_MAX_CONNECTIONS", "1").finish().assert_exact();
}

#[test]
fn a_pass_under_a_sync_mode_is_called_no_proof() {
    let text = "NOOP(NULL); return finish();";
    for mode in SYNC_MODES {
        let run = job_in(mode, text).finish();
        run.assert_clean(1);
        run.assert_says("/notes", "race");
    }
    assert!(!job(text).finish().at("/notes").to_string().contains("race"));
}

#[test]
fn the_sync_modes_tell_streams_apart() {
    let text = "CUstream a = apart(), b = apart();
        CHECK(LAUNCH(gpu.wait_flag, a, &(int *){&never}, &(unsigned){50}, &(int){0}, &(int *){NULL}));
        CHECK(LAUNCH(gpu.fault, b, &(int){719})); // culprit
        EXPECT(LAUNCH(gpu.noop, a), 719);
        return finish();";
    for mode in SYNC_MODES {
        job_in(mode, text).finish().assert_exact();
    }
}

#[test]
fn a_kernel_may_wait_for_a_dependent_launch_behind_it() {
    let text = "CUlaunchAttribute early = {6, {.programmaticStreamSerializationAllowed = 1}};
        CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, apart(), &early, 1};
        START(gpu.wait_flag, config.hStream, &go, 0);
        CHECK(cuLaunchKernelEx(&config, gpu.set_flag, (void *[]){&(int *){&go}}, NULL));
        AWAIT(&go);
        return finish();";
    for queues in ["1", "8"] {
        job(text).env("CUDA_DEVICE_MAX_CONNECTIONS", queues).finish().assert_clean(2);
    }
}
