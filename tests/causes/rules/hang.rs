use crate::harness::{Program, program};

#[test]
fn a_kernel_never_ends() {
    let text = "BUSY(NULL);
        SYNC();";
    Program { flags: &["--hang-timeout", "500ms", "--on-hang", "kill"], ..program(text) }
        .run()
        .finds("hang", "observed")
        .says("kernel wait_flag")
        .blames(Some("program"));
}

#[test]
fn a_host_callback_never_returns() {
    let text = "static void stall(void) { fakeAwait(&never, 60000); }
        SCENE {
            CHECK(cuLaunchHostFunc(NULL, (CUhostFn)stall, NULL));
            SYNC();
        }";
    Program { flags: &["--hang-timeout", "500ms", "--on-hang", "kill"], ..program(text) }
        .run()
        .finds("hang", "observed")
        .says("no kernel is running");
}

#[test]
fn not_a_collective_that_waits_for_its_peer() {
    let text = "START(WAITER(\"ncclDevKernel_AllReduce\"), NULL, &never, 0);
        SYNC();";
    Program { flags: &["--hang-timeout", "500ms", "--on-hang", "kill"], ..program(text) }
        .run()
        .finds("peer-failure", "inferred")
        .does_not_claim("hang");
}
