use crate::harness::{FAR, run, run_dumping};

#[test]
fn a_kernel_is_given_a_freed_buffer() {
    let text = "CUdeviceptr x = ALLOC(8 * MIB);
        CHECK(cuMemFree_v2(x)); // culprit
        LAUNCH(gpu.touch, NULL, &x); // here
        SYNC();";
    run(text)
        .is_placed("cudaErrorIllegalAddress")
        .finds("use-after-free", "inferred")
        .names_the_culprit()
        .says("8 MiB")
        .blames(Some("program"));
}

#[test]
fn a_stream_ordered_free_overtakes_a_kernel_on_another_stream() {
    let text = "CUstream user = apart(), owner = apart();
        CUdeviceptr x;
        CHECK(cuMemAllocAsync(&x, 8 * MIB, owner));
        int started = 0;
        LAUNCH(KERNEL(\"late\", fakeWaitFlag, 8, 4, 4, 8, 8), user, UNTIL(&go, 700, &started), &x); // here
        AWAIT(&started);
        CHECK(cuMemFreeAsync(x, owner)); // culprit
        CHECK(cuStreamSynchronize(owner));
        return finish();";
    run(text)
        .is_placed("cudaErrorIllegalAddress")
        .finds("use-after-free", "inferred")
        .names_the_culprit();
}

#[test]
fn a_graph_replay_names_the_node_and_the_free() {
    let text = "CUstream stream = apart();
        CUdeviceptr kept = ALLOC(8 * MIB), cache = ALLOC(8 * MIB);
        CUfunction maximum = KERNEL(\"maximum\", fakeTouch, 8);
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        LAUNCH(gpu.touch, stream, &kept);
        LAUNCH(maximum, stream, &cache);
        CUgraphExec graph = end_capture(stream, 2);
        CHECK(cuGraphLaunch(graph, stream));
        CHECK(cuMemFree_v2(cache)); // culprit
        cuGraphLaunch(graph, stream); // here
        SYNC();";
    let run = run(text);
    run.is_placed("cudaErrorIllegalAddress")
        .finds("use-after-free", "inferred")
        .names_the_culprit();
    let summary = run.at("/findings/0/summary").as_str().unwrap();
    let line = summary.split_once("kernel maximum node, captured at scene.c:").unwrap().1;
    let mut frame = run.at("/fault/location").clone();
    frame["line"] = line.split(',').next().unwrap().parse::<u32>().unwrap().into();
    assert!(run.line_of(&frame).unwrap().contains("LAUNCH(maximum"), "{run}");
}

#[test]
fn a_dump_shows_the_access() {
    let text = "CUdeviceptr x = ALLOC_AT(FAR, 8 * MIB);
        CHECK(cuMemFree_v2(x)); // culprit
        LAUNCH_DUMPED(gpu.touch, &x);
        return dump();";
    run_dumping("touch", FAR + 64, text).finds("use-after-free", "observed").names_the_culprit();
}

#[test]
fn mapped_memory_is_unmapped_under_a_running_kernel() {
    let text = "CHECK(cuMemMap(FAR, 2 * MIB, 0, 0, 0));
        CHECK(cuMemMap(FAR + 2 * MIB, 2 * MIB, 0, 0, 0));
        LAUNCH(KERNEL(\"late\", fakeWaitFlag, 8, 4, 4, 8, 8), NULL, UNTIL(&go, 700, NULL), &(CUdeviceptr){FAR + 3 * MIB});
        CHECK(cuMemUnmap(FAR, 4 * MIB)); // culprit
        return finish();";
    run(text).finds("use-after-free", "inferred").names_the_culprit();
}

#[test]
fn a_double_free() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        MUST(cuMemFree_v2(x)); // culprit
        MUST(cuMemFree_v2(x)); // here";
    run(text)
        .is_placed("cudaErrorInvalidValue")
        .finds("use-after-free", "inferred")
        .says("freed twice")
        .names_the_culprit();
}

#[test]
fn a_copy_into_a_freed_buffer() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        MUST(cuMemFree_v2(x)); // culprit
        MUST(cuMemcpyHtoD_v2(x, &go, 4));";
    run(text).finds("use-after-free", "inferred").names_the_culprit();
}

#[test]
fn the_host_reads_freed_pinned_memory() {
    let text = "int *x;
        fakePlace(FAR);
        MUST(cuMemAllocHost_v2((void **)&x, MIB));
        MUST(cuMemFreeHost(x)); // culprit
        return x[5];";
    run(text).finds("use-after-free", "inferred").names_the_culprit();
}

#[test]
fn not_an_address_that_was_allocated_again() {
    let text = "CUdeviceptr x = ALLOC_AT(FAR, 8 * MIB);
        CHECK(cuMemFree_v2(x));
        ALLOC_AT(FAR, 8 * MIB);
        FAIL_WITH(700);
        LAUNCH(SCRIPTED(\"scale\", 8), NULL, &x);
        SYNC();";
    run(text).shows_no_sign_of("use-after-free");
}

#[test]
fn not_a_free_that_waited_for_the_kernel() {
    let text = "CUdeviceptr x = ALLOC(8 * MIB);
        CHECK(LAUNCH(gpu.touch, apart(), &x));
        CHECK(cuMemFree_v2(x));
        DOOMED(apart());
        return finish();";
    run(text).shows_no_sign_of("use-after-free");
}

#[test]
fn not_a_free_that_is_queued_behind_the_kernel() {
    let text = "CUstream stream = apart();
        CUdeviceptr x;
        CHECK(cuMemAllocAsync(&x, 8 * MIB, stream));
        LAUNCH(KERNEL(\"late\", fakeWaitFlag, 8, 4, 4, 8, 8), stream, UNTIL(&go, 700, NULL), &x);
        CHECK(cuMemFreeAsync(x, stream));
        return finish();";
    run(text).shows_no_sign_of("use-after-free");
}

#[test]
fn not_a_leftover_in_a_large_structure() {
    let text = "CUdeviceptr table[64] = {ALLOC(8 * MIB), [40] = ALLOC(8 * MIB)};
        CHECK(cuMemFree_v2(table[40]));
        FAIL_WITH(700);
        LAUNCH(SCRIPTED(\"apply\", 512), NULL, table);
        SYNC();";
    run(text).does_not_claim("use-after-free");
}

#[test]
fn not_a_word_that_a_graph_has_since_run_with() {
    let text = "CUstream stream = apart();
        CUdeviceptr table[64] = {ALLOC(8 * MIB), [40] = ALLOC(8 * MIB)};
        CUfunction apply = SCRIPTED(\"apply\", 512);
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        LAUNCH(apply, stream, table);
        CUgraphExec graph = end_capture(stream, 1);
        CHECK(cuMemFree_v2(table[40]));
        CHECK(cuGraphLaunch(graph, stream));
        FAIL_WITH(700);
        cuGraphLaunch(graph, stream);
        SYNC();";
    run(text).shows_no_sign_of("use-after-free");
}

#[test]
fn not_a_count_that_looks_like_an_address() {
    let text = "CHECK(cuMemFree_v2(ALLOC_AT(12 * GIB, GIB)));
        FAIL_WITH(700);
        LAUNCH(SCRIPTED(\"scale\", 8), NULL, &(size_t){12 * GIB + 4096});
        SYNC();";
    run(text).does_not_claim("use-after-free");
}

#[test]
fn not_a_small_buffer_whose_page_is_still_in_use() {
    let text = "CUdeviceptr kept = ALLOC_AT(FAR, 4096), gone = ALLOC_AT(FAR + 4096, 4096);
        CHECK(cuMemFree_v2(gone));
        FAIL_WITH(700);
        LAUNCH(SCRIPTED(\"scale\", 8, 8), NULL, &kept, &gone);
        SYNC();";
    run(text).finds("use-after-free", "suspected");
}

#[test]
fn not_a_copy_from_memory_that_is_no_longer_pinned() {
    let text = "char *host = calloc(2, MIB);
        CHECK(cuMemHostRegister_v2(host, 2 * MIB, 0));
        CHECK(cuMemHostUnregister(host));
        MUST(cuMemcpyHtoD_v2(ALLOC(MIB), host, 2 * MIB));";
    run(text).finds("out-of-bounds", "inferred").shows_no_sign_of("use-after-free");
}
