//! Which stream a handle means, and which streams cannot have been running.

use crate::scene::{job, run, run_both_ways};

#[test]
fn a_stream_blocked_behind_an_event_is_no_candidate() {
    for run in run_both_ways(
        "CUstream a = apart(), b = apart();
        CUevent event = new_event();
        NOOP(b);
        DOOMED(a); // culprit
        CHECK(cuEventRecord(event, a));
        CHECK(cuStreamSynchronize(b));
        CHECK(cuStreamWaitEvent(b, event, 0));
        NOOP(b);
        return finish();",
    ) {
        run.assert_exact();
    }
}

#[test]
fn the_legacy_stream_and_a_blocking_one_hold_each_other_up() {
    for (first, second) in [("NULL", "blocking"), ("blocking", "NULL")] {
        for run in run_both_ways(&format!(
            "CUstream blocking = new_stream(CU_STREAM_DEFAULT);
            NOOP({second});
            DOOMED({first}); // culprit
            NOOP({second});
            return finish();"
        )) {
            run.assert_exact();
        }
    }
}

#[test]
fn the_legacy_stream_does_not_hold_up_a_non_blocking_one() {
    for run in run_both_ways(
        "BUSY(NULL); // bystander
        NOOP(CU_STREAM_LEGACY);
        DOOMED(apart()); // culprit
        return finish();",
    ) {
        run.assert_narrowed(&["bystander", "culprit"]);
    }
}

#[test]
fn a_reused_handle_is_another_stream() {
    for run in run_both_ways(
        "CUstream old = apart();
        DOOMED(old); // culprit
        CHECK(cuStreamDestroy_v2(old));
        CUstream new = apart();
        EXPECT(new, old);
        NOOP(new);
        CHECK(cuStreamSynchronize(new));
        BUSY(new); // bystander
        return finish();",
    ) {
        run.assert_narrowed(&["culprit", "bystander"]);
    }
}

#[test]
fn each_thread_has_a_per_thread_stream_of_its_own() {
    for run in run_both_ways(
        "static void other(void) {
            DOOMED(CU_STREAM_PER_THREAD); // culprit
            CHECK(cuLaunchKernel_ptsz(gpu.noop, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        }
        SCENE {
            join(spawn(other));
            CHECK(cuLaunchKernel_ptsz(gpu.noop, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
            CHECK(cuStreamSynchronize_ptsz(NULL));
            return finish();
        }",
    ) {
        run.assert_exact();
    }
}

#[test]
fn threads_share_the_legacy_stream() {
    let run = run("static void other(void) { NOOP(NULL); }
        SCENE {
            DOOMED(CU_STREAM_LEGACY); // culprit
            join(spawn(other));
            return finish();
        }");
    run.assert_exact();
    run.assert_is("/fault/stream", "default");
}

const MANY_IDLE: &str = "for (int i = 0; i < 600; i++) {
        CUstream stream = apart();
        NOOP(stream);
        CHECK(cuStreamSynchronize(stream));
    }";

#[test]
fn idle_streams_give_up_their_slots() {
    for run in run_both_ways(&format!(
        "{MANY_IDLE}
        CUstream last = apart();
        NOOP(last);
        DOOMED(last); // culprit
        NOOP(last);
        return finish();"
    )) {
        run.assert_exact();
    }
}

#[test]
fn a_busy_stream_keeps_its_slot() {
    run(&format!(
        "DOOMED(NULL); // culprit
        NOOP(NULL);
        {MANY_IDLE}
        return finish();"
    ))
    .assert_exact();
}

#[test]
fn a_slot_that_changes_hands_does_not_end_its_old_streams_wait() {
    run(&format!(
        "CUevent event = new_event();
        DOOMED(NULL); // culprit
        CHECK(cuEventRecord(event, NULL));
        CHECK(cuStreamWaitEvent(apart(), event, 0));
        {MANY_IDLE}
        BUSY(apart()); // bystander
        return finish();"
    ))
    .assert_narrowed(&["culprit", "bystander"]);
}

#[test]
fn a_slot_that_changes_hands_does_not_free_a_blocked_side_stream() {
    run("static void hold(void *unused) { fakeAwait(&never, 60000); }
        SCENE {
            CUstream held = apart();
            CHECK(cuLaunchHostFunc(held, hold, NULL));
            CHECK(cuLaunchHostFunc(held, hold, NULL));
            for (int slot = 0; slot < 256; slot++) {
                CUstream stream = apart();
                NOOP(stream);
                CHECK(cuStreamSynchronize(stream));
            }
            CUstream last = apart();
            NOOP(last);
            DOOMED(last); // culprit
            raise_flag(&go);
            return cuStreamSynchronize(last) ? 3 : 0;
        }")
    .assert_exact();
}

#[test]
fn more_busy_streams_than_slots_are_owned_up_to() {
    let text = "CUstream first = apart(), last = apart();
        CUevent event = new_event();
        BUSY(first); // bystander
        CHECK(cuEventRecord(event, first));
        for (int i = 0; i < 255; i++) {
            CUstream stream = apart();
            CHECK(cuStreamWaitEvent(stream, event, 0));
            NOOP(stream);
        }
        DOOMED(last); // culprit
        NOOP(last); // behind
        return finish();";
    let run = job(text).finish();
    run.assert_narrowed(&["bystander", "culprit", "behind"]);
    run.assert_says("/unseen", "breadcrumbs");
}

#[test]
fn an_event_speaks_only_for_the_work_before_it() {
    run("CUstream a = apart(), b = apart();
        CUevent event = new_event();
        NOOP(a);
        CHECK(cuEventRecord(event, a));
        DOOMED(a); // culprit
        CHECK(cuEventSynchronize(event));
        CHECK(cuStreamWaitEvent(b, event, 0));
        CHECK(cuEventRecord(event, a));
        BUSY(b); // bystander
        return finish();")
    .assert_narrowed(&["culprit", "bystander"]);
}

#[test]
fn a_busy_stream_does_not_hold_up_another_streams_breadcrumbs() {
    for run in run_both_ways(
        "CUstream a = apart(), b = apart();
        BUSY(a); // bystander
        for (int i = 0; i < 20; i++) NOOP(a);
        for (int i = 0; i < 20; i++) NOOP(b);
        DOOMED(b); // culprit
        NOOP(b);
        return finish();",
    ) {
        run.assert_narrowed(&["bystander", "culprit"]);
    }
}

#[test]
fn a_fault_is_placed_at_any_depth_of_a_backlog() {
    for depth in [1, 2, 3, 40] {
        for run in run_both_ways(&format!(
            "START(gpu.wait_flag, NULL, &go, 0);
            for (int i = 1; i < {depth}; i++) NOOP(NULL);
            CHECK(LAUNCH(gpu.fault, NULL, &(int){{700}})); // culprit
            for (int i = 0; i < 20; i++) NOOP(NULL);
            return finish();"
        )) {
            run.assert_exact();
        }
    }
}
