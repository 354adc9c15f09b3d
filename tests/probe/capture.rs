//! Stream capture is never disturbed. The fake driver invalidates one at any call that could.

use crate::scene::{MODES, job_in, run};

fn assert_undisturbed(text: &str, launches: u64) {
    for mode in MODES {
        job_in(mode, text).finish().assert_clean(launches);
    }
}

#[test]
fn a_capture_as_the_first_gpu_work() {
    assert_undisturbed(
        "CUstream stream = new_stream(CU_STREAM_DEFAULT);
        CUdeviceptr memory;
        CHECK(cuMemAlloc_v2(&memory, 4));
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        NOOP(stream);
        CHECK(cuMemsetD32Async(memory, 0, 1, stream));
        CHECK(cuGraphLaunch(end_capture(stream, 2), stream));
        return finish();",
        1,
    );
}

#[test]
fn a_stream_that_joins_through_an_event() {
    assert_undisturbed(
        "CUstream origin = apart(), joiner = apart();
        CUevent there = new_event(), back = new_event();
        NOOP(origin); NOOP(joiner);
        CHECK(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
        NOOP(origin);
        CHECK(cuEventRecord(there, origin));
        CHECK(cuStreamWaitEvent(joiner, there, 0));
        NOOP(joiner); NOOP(joiner);
        CHECK(cuEventRecord(back, joiner));
        CHECK(cuStreamWaitEvent(origin, back, 0));
        CHECK(cuGraphLaunch(end_capture(origin, 3), origin));
        NOOP(joiner);
        return finish();",
        4,
    );
}

#[test]
fn another_thread_that_launches_meanwhile() {
    for before in ["", "NOOP(old); NOOP(captured);"] {
        let text = format!(
            "static CUstream old, fresh;
            static void other(void) {{ for (int i = 0; i < 500; i++) {{ NOOP(old); NOOP(fresh); }} }}
            SCENE {{
                CUstream captured = apart();
                old = apart(), fresh = apart();
                {before}
                CHECK(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
                NOOP(captured);
                join(spawn(other));
                end_capture(captured, 1);
                return finish();
            }}"
        );
        assert_undisturbed(&text, if before.is_empty() { 1000 } else { 1002 });
    }
}

#[test]
fn captures_that_race_with_another_threads_launches() {
    assert_undisturbed(
        "static CUstream streams[8];
        static void other(void) { for (int i = 0; i < 2000; i++) NOOP(streams[i % 8]); raise_flag(&go); }
        SCENE {
            CUstream captured = apart();
            for (int i = 0; i < 8; i++) streams[i] = apart();
            pthread_t thread = spawn(other);
            for (int i = 0; i < 2000 && !fakeAwait(&go, 0); i++) {
                CHECK(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
                NOOP(captured);
                end_capture(captured, 1);
            }
            join(thread);
            return finish();
        }",
        2000,
    );
}

/// Only breadcrumbs that were set up after the capture can tell these three apart.
const THREE_LAUNCHES: &str = "CUstream later = apart();
    NOOP(later);
    DOOMED(later); // culprit
    NOOP(later);
    return finish();";

#[test]
fn an_invalidated_capture_fails_as_it_would_have_and_recording_goes_on() {
    run(&format!(
        "CUstream stream = apart();
        CUgraph graph;
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        NOOP(stream);
        EXPECT(cuStreamSynchronize(stream), 900);
        EXPECT(LAUNCH(gpu.noop, stream), 901);
        EXPECT(cuStreamEndCapture(stream, &graph), 901);
        {THREE_LAUNCHES}"
    ))
    .assert_exact();
}

#[test]
fn a_capture_that_was_refused_is_not_open() {
    run(&format!(
        "EXPECT(cuStreamBeginCapture_v2(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL), 900);
        {THREE_LAUNCHES}"
    ))
    .assert_exact();
}

#[test]
fn a_capture_ends_with_its_context() {
    run(&format!(
        "CHECK(cuStreamBeginCapture_v2(apart(), CU_STREAM_CAPTURE_MODE_RELAXED));
        CHECK(cuDevicePrimaryCtxReset_v2(0));
        gpu = open_gpu(0);
        {THREE_LAUNCHES}"
    ))
    .assert_exact();
}

#[test]
fn a_fault_on_another_stream_during_a_capture_is_placed() {
    run("CUstream captured = apart(), busy = apart();
        NOOP(busy);
        CHECK(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
        NOOP(captured);
        DOOMED(busy); // culprit
        NOOP(busy);
        raise_flag(&go);
        return cuStreamSynchronize(busy) ? 3 : 0;")
    .assert_exact();
}

#[test]
fn a_graphs_only_node_is_placed_where_it_was_captured() {
    let run = run("CUstream stream = apart();
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(LAUNCH(gpu.fault, stream, &(int){700})); // culprit
        CUgraphExec graph = end_capture(stream, 1);
        cuGraphLaunch(graph, stream); // replay
        return finish();");
    run.assert_exact();
    run.assert_on_line("/fault/replayed_at", "// replay");
}

#[test]
fn a_graph_of_several_nodes_is_blamed_as_a_whole() {
    let run = run("CUstream stream = apart();
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        NOOP(stream);
        CHECK(LAUNCH(gpu.fault, stream, &(int){700}));
        CUgraphExec graph = end_capture(stream, 2);
        cuGraphLaunch(graph, stream); // culprit
        return finish();");
    run.assert_exact();
    assert!(run.at("/fault/kernel").is_null(), "{run}");
}
