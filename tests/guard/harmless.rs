//! A healthy program stays healthy, and the report says what ran unguarded.

use crate::guarded;

#[test]
fn a_block_is_not_reused_while_another_stream_may_work_on_it() {
    guarded(
        "CUstream side = apart();
        CUdeviceptr first = TENSOR(1024, 0);
        NOOP(0);
        START(gpu.wait_flag, side, &go, 0);
        DROP(first);
        EXPECT(TENSOR(1024, 0) == first, false);
        CHECK(finish());
        EXPECT(TENSOR(1024, 0), first);
        return 0;",
    )
    .finish()
    .assert_clean(2);
}

#[test]
fn one_streams_blocks_are_reused_without_a_wait() {
    guarded(
        "CUdeviceptr first = TENSOR(1024, 0);
        START(gpu.wait_flag, 0, &go, 0);
        DROP(first);
        EXPECT(TENSOR(1024, 0), first);
        return finish();",
    )
    .finish()
    .assert_clean(1);
}

#[test]
fn it_guards_less_when_memory_runs_short() {
    let run = guarded(
        "for (int i = 0; i < 3000; i++) CHECK(cuMemsetD8_v2(ALLOCATE(256), 0, 256));
        ALLOCATE(2 << 20);
        return finish();",
    )
    .env("FAKE_CUDA_MEMORY", (4 << 20).to_string())
    .finish();
    run.assert_clean(0);
    run.assert_says("/unseen", "the GPU had no pages to spare");
    run.assert_says("/notes", "guard mode guarded the end of 1");
}

#[test]
fn a_request_for_more_than_the_gpu_has_is_not_counted_as_unguarded() {
    let text = "EXPECT(cuMemAlloc_v2(&(CUdeviceptr){0}, 1L << 42), 2); NOOP(0); return finish();";
    let run = guarded(text).finish();
    run.assert_clean(1);
    assert!(!run.at("/unseen").to_string().contains("unguarded"), "{run}");
}

#[test]
fn spare_blocks_count_as_free_and_give_way_to_any_allocation() {
    guarded(
        "size_t before = free_bytes();
        CUdeviceptr tensor = TENSOR(3 << 20, 0);
        NOOP(0);
        EXPECT(free_bytes(), before - (3 << 20));
        DROP(tensor);
        EXPECT(free_bytes(), before);
        ALLOCATE(before);
        return 0;",
    )
    .env("FAKE_CUDA_MEMORY", (4 << 20).to_string())
    .finish()
    .assert_clean(1);
}

#[test]
fn a_capture_is_left_alone() {
    let run = guarded(
        "CUstream stream = apart();
        CUdeviceptr before = TENSOR(1000, stream), plain = ALLOCATE(1000);
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        EXPECT(TENSOR(1000, stream), 0);
        SCALE(stream, before, before, 0, 250);
        CHECK(cuMemFree_v2(plain));
        CHECK(cuGraphLaunch(end_capture(stream, 1), stream));
        return finish();",
    )
    .finish();
    run.assert_clean(1);
    run.assert_says(
        "/unseen",
        "1 allocation of 1,000 bytes in all, which ran unguarded: they belong to CUDA graphs",
    );
}

#[test]
fn each_obstacle_is_named_and_the_program_runs_on() {
    let text =
        "CUdeviceptr to = ALLOCATE(1000); SCALE(0, to, to, 0, 250); return cuMemFree_v2(to);";
    for (variable, value, why) in [
        ("FAKE_CUDA_FAIL", "cuMemCreate:801", "the driver refused"),
        ("FAKE_CUDA_FAIL", "cuMemGetAllocationGranularity:801", "the driver refused"),
        ("FAKE_CUDA_FAIL", "cuMemSetAccess:2", "no pages to spare"),
        ("FAKE_CUDA_NO_PEERS", "1", "CUDA_VISIBLE_DEVICES"),
    ] {
        let run = guarded(text).env(variable, value).finish();
        run.assert_clean(1);
        run.assert_says("/unseen", why);
        run.assert_says("/notes", "no buffer that it could guard");
    }
}

#[test]
fn a_reset_takes_the_guarded_memory_with_it() {
    guarded(
        "size_t before = free_bytes();
        ALLOCATE(1 << 20), ALLOCATE(1000);
        DROP(TENSOR(1000, 0));
        CHECK(cuDevicePrimaryCtxReset_v2(0));
        gpu = open_gpu(0);
        EXPECT(free_bytes(), before);
        return cuMemFree_v2(ALLOCATE(1000));",
    )
    .finish()
    .assert_clean(0);
}

#[test]
fn another_process_opens_a_guarded_buffer() {
    let run = guarded(
        r#"/* Not a SCENE: the child must start before CUDA does. */
        int main(void) {
            int there[2];
            CUipcMemHandle handle;
            CUdeviceptr buffer;
            char text[6] = "";
            CHECK(pipe(there));
            pid_t child = fork();
            gpu = open_gpu(0);
            if (!child) {
                EXPECT(read(there[0], &handle, sizeof handle), sizeof handle);
                CHECK(cuIpcOpenMemHandle_v2(&buffer, handle, 1));
                CHECK(cuMemcpyDtoH_v2(text, buffer, 6));
                puts(text);
                return cuIpcCloseMemHandle(buffer);
            }
            buffer = ALLOCATE(1000);
            CHECK(cuMemcpyHtoD_v2(buffer, "hello", 6));
            CHECK(cuIpcGetMemHandle(&handle, buffer));
            EXPECT(write(there[1], &handle, sizeof handle), sizeof handle);
            CHECK(status_of(child));
            CHECK(cuMemFree_v2(buffer));
            EXPECT(cuIpcOpenMemHandle_v2(&buffer, handle, 1), CUDA_ERROR_INVALID_HANDLE);
            return 0;
        }"#,
    )
    .finish();
    run.assert_clean(0);
    assert_eq!(run.stdout, "hello\n");
}

#[test]
fn threads_allocate_and_free_side_by_side() {
    let run = guarded(
        "static void work(void) {
            CUstream stream = apart();
            for (int i = 0; i < 300; i++) {
                int floats = 16 + i * 37 % 3000;
                CUdeviceptr tensor = TENSOR(4 * floats, stream);
                SCALE(stream, tensor, tensor, 0, floats);
                DROP(tensor);
                if (i % 50 == 0) CHECK(cuMemFree_v2(ALLOCATE(floats)));
            }
        }
        SCENE {
            kernel(\"scale\");
            pthread_t threads[] = {spawn(work), spawn(work), spawn(work)};
            for (int i = 0; i < 3; i++) join(threads[i]);
            return finish();
        }",
    )
    .finish();
    run.assert_clean(900);
    run.assert_says("/notes", "918 buffers");
}

#[test]
fn a_kernel_that_was_given_padded_memory_may_wait_for_later_work() {
    let text =
        "static CUresult wait_for_peer(const void *params) { return fakeAwait(&go, 10000) ? 0 : 702; }
        SCENE {
            CUdeviceptr padded = ALLOCATE(8);
            CUstream a = apart(), b = apart();
            CHECK(LAUNCH(KERNEL(\"wait_for_peer\", wait_for_peer, 8), a, &padded));
            CHECK(LAUNCH(gpu.set_flag, b, &(int *){&go}));
            return cuCtxSynchronize() ? 3 : 0;
        }";
    for queues in ["1", "8"] {
        guarded(text).env("CUDA_DEVICE_MAX_CONNECTIONS", queues).finish().assert_clean(2);
    }
}
