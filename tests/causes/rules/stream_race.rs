use crate::harness::run;

#[test]
fn a_kernel_uses_what_another_stream_has_yet_to_fill() {
    let text = "static void stall(void) { fakeAwait(&never, 60000); }
        SCENE {
            CUstream side = apart(), own = apart();
            CUdeviceptr indices = ALLOC(MIB), other = ALLOC(MIB);
            CHECK(cuLaunchHostFunc(side, (CUhostFn)stall, NULL));
            CHECK(cuMemsetD8Async(indices, 0, MIB, side)); // culprit
            LAUNCH(KERNEL(\"gather\", fakeWaitFlag, 8, 4, 4, 8, 8), own, UNTIL(&go, 700, NULL), &indices); // here
            raise_flag(&go);
            MUST(cuStreamSynchronize(own));
        }";
    run(text)
        .is_placed("cudaErrorIllegalAddress")
        .finds("stream-race", "inferred")
        .names_the_culprit()
        .says("wait for stream 1");
}

#[test]
fn another_stream_overwrites_what_a_kernel_still_needs() {
    let text = "CUstream side = apart(), own = apart();
        CUdeviceptr indices = ALLOC(MIB);
        LAUNCH(KERNEL(\"gather\", fakeWaitFlag, 8, 4, 4, 8, 8), own, UNTIL(&go, 700, NULL), &indices); // here
        CHECK(cuMemsetD8Async(indices, 0xff, MIB, side)); // culprit
        CHECK(cuStreamSynchronize(side));
        return finish();";
    run(text)
        .is_placed("cudaErrorIllegalAddress")
        .finds("stream-race", "inferred")
        .names_the_culprit()
        .says("overwrote");
}

#[test]
fn not_another_buffer() {
    let text = "static void stall(void) { fakeAwait(&never, 60000); }
        SCENE {
            CUstream side = apart(), own = apart();
            CUdeviceptr indices = ALLOC(MIB), other = ALLOC(MIB);
            CHECK(cuLaunchHostFunc(side, (CUhostFn)stall, NULL));
            CHECK(cuMemsetD8Async(other, 0, MIB, side)); // culprit
            LAUNCH(KERNEL(\"gather\", fakeWaitFlag, 8, 4, 4, 8, 8), own, UNTIL(&go, 700, NULL), &indices); // here
            raise_flag(&go);
            MUST(cuStreamSynchronize(own));
        }";
    run(text).shows_no_sign_of("stream-race");
}

#[test]
fn not_a_fill_that_was_waited_for() {
    let text = "static void stall(void) { fakeAwait(&never, 60000); }
        SCENE {
            CUstream side = apart(), own = apart();
            CUdeviceptr indices = ALLOC(MIB), other = ALLOC(MIB);
            CHECK(cuLaunchHostFunc(side, (CUhostFn)stall, NULL));
            CHECK(cuMemsetD8Async(indices, 0, MIB, side)); // culprit
            raise_flag(&never);
            CUevent filled = new_event();
            CHECK(cuEventRecord(filled, side));
            CHECK(cuStreamWaitEvent(own, filled, 0));
            CHECK(cuLaunchHostFunc(own, (CUhostFn)stall, NULL));
            LAUNCH(KERNEL(\"gather\", fakeWaitFlag, 8, 4, 4, 8, 8), own, UNTIL(&go, 700, NULL), &indices); // here
            raise_flag(&go);
            MUST(cuStreamSynchronize(own));
        }";
    run(text).shows_no_sign_of("stream-race");
}

#[test]
fn not_a_hardware_error() {
    let text = "static void stall(void) { fakeAwait(&never, 60000); }
        SCENE {
            CUstream side = apart(), own = apart();
            CUdeviceptr indices = ALLOC(MIB), other = ALLOC(MIB);
            CHECK(cuLaunchHostFunc(side, (CUhostFn)stall, NULL));
            CHECK(cuMemsetD8Async(indices, 0, MIB, side)); // culprit
            LAUNCH(KERNEL(\"gather\", fakeWaitFlag, 8, 4, 4, 8, 8), own, UNTIL(&go, 214, NULL), &indices); // here
            raise_flag(&go);
            MUST(cuStreamSynchronize(own));
        }";
    run(text).finds("hardware", "inferred").shows_no_sign_of("stream-race");
}
