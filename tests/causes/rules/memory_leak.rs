use crate::harness::{Program, program, run};

#[test]
fn the_allocation_that_fails_is_innocent() {
    let text = "for (;;) {
            CUdeviceptr scratch = ALLOC(2 * GIB); // here
            CHECK(cuMemFree_v2(scratch));
            CUdeviceptr x = ALLOC(GIB / 2); // culprit
            CHECK(LAUNCH(gpu.touch, NULL, &x));
            CHECK(cuMemcpyDtoH_v2(&go, x, 4));
        }";
    run(text)
        .is_placed("cudaErrorMemoryAllocation")
        .finds("memory-leak", "inferred")
        .names_the_culprit();
}

#[test]
fn leaks_reports_a_run_that_ends_well() {
    let text = "for (int step = 0; step < 20; step++) {
            CUdeviceptr x = ALLOC(64 * MIB); // culprit
            CHECK(LAUNCH(gpu.touch, NULL, &x));
            SYNC();
        }
        return 0;";
    let asked = Program { flags: &["--leaks"], ..program(text) }.run();
    asked
        .finds("memory-leak", "inferred")
        .names_the_culprit()
        .says("allocated 20 times and freed 0");
    asked.assert_is("/outcome", "clean");
    assert!(asked.status.success());
    run(text).assert_is("/findings", Vec::<u8>::new());
}

#[test]
fn not_a_buffer_that_is_allocated_once() {
    let text = "ALLOC(64 * MIB);
        return 0;";
    let run = Program { flags: &["--leaks"], ..program(text) }.run();
    run.assert_is("/findings", Vec::<u8>::new());
    run.assert_says("/notes", "64 MiB from scene.c");
}

#[test]
fn not_a_burst_of_allocations() {
    let text = "for (;;) ALLOC(GIB / 2);";
    run(text).finds("out-of-memory", "observed").shows_no_sign_of("memory-leak");
}

#[test]
fn not_weights_that_stopped_growing_long_ago() {
    let text = "for (int layer = 0; layer < 24; layer++) {
            CUdeviceptr weights = ALLOC(GIB / 2);
            CHECK(LAUNCH(gpu.touch, NULL, &weights));
            SYNC();
        }
        for (int layer = 0; layer < 24; layer++) NOOP(NULL);
        ALLOC(6 * GIB);";
    run(text).finds("out-of-memory", "observed").shows_no_sign_of("memory-leak");
}
