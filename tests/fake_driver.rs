//! Tests of the fake CUDA driver, which the probe's tests rely on.

#![cfg(target_os = "linux")]

mod support;

use std::{os::unix::process::ExitStatusExt, process::Command};

use support::{Driver, succeed};

/// One of the cases in `behaviour.c`, which holds the assertions.
fn case_on(driver: &Driver, name: &str) -> Command {
    let mut command = driver.command(driver.compile("tests/fake/cuda/checks/behaviour.c", &[]));
    command.arg(name);
    command
}

fn case(name: &str) -> Command {
    case_on(&Driver::current(), name)
}

#[test]
fn the_legacy_stream_holds_up_blocking_streams_only() {
    succeed(&mut case("legacy_order"));
}

#[test]
fn a_fault_stops_its_context_after_earlier_writes_land() {
    succeed(&mut case("breadcrumbs"));
    succeed(case("breadcrumbs").env("CUDA_DEVICE_MAX_CONNECTIONS", "1"));
}

#[test]
fn with_one_connection_a_pending_wait_holds_every_stream() {
    assert_eq!(succeed(&mut case("queue_sharing")), "passed\n");
    assert_eq!(succeed(case("queue_sharing").env("CUDA_DEVICE_MAX_CONNECTIONS", "1")), "held\n");
}

#[test]
fn a_dependent_launch_overtakes_an_event_but_not_a_write() {
    succeed(&mut case("overlap"));
}

#[test]
fn stream_handles_are_reused_and_ids_are_not() {
    succeed(&mut case("identities"));
}

#[test]
fn memory_runs_out_and_faults_once_freed() {
    succeed(&mut case("memory"));
}

#[test]
fn a_graph_replays_work_from_streams_that_joined() {
    succeed(&mut case("graphs"));
}

#[test]
fn rude_calls_invalidate_a_capture() {
    succeed(&mut case("rude_calls"));
}

#[test]
fn using_a_stream_after_a_reset_aborts() {
    let output = case("stale_stream").output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert_eq!(output.stderr, b"fake libcuda: cuStreamQuery used a destroyed stream\n");
}

#[test]
fn a_forked_child_cannot_use_the_driver() {
    succeed(&mut case("forked"));
}

#[test]
fn lookups_follow_the_version_and_the_stream_flag() {
    assert!(succeed(&mut case("lookups")).starts_with("13000\nBlock dimensions (2048,1,1)"));
    assert_eq!(succeed(&mut case_on(&Driver::cuda_12_0(), "lookups")), "12000\n");
}

#[test]
fn chosen_functions_fail() {
    succeed(case("injected").env("FAKE_CUDA_FAIL", "cuMemHostRegister_v2:801,cuStreamQuery:999"));
}

#[test]
fn a_program_given_as_text_brings_its_own_kernel() {
    let driver = Driver::current();
    let text = r#"
        #include "testing.h"
        static CUresult show(const void *params) {
            const struct { char tag; long value; } *given = params;
            printf("%c%ld", given->tag, given->value);
            return 0;
        }
        int main(void) {
            static const FakeKernel image[] = {{"show", show, {1, 8}}, {0}};
            CUmodule module;
            CUfunction function;
            open_gpu(0);
            EXPECT(cuModuleLoadData(&module, (unsigned[4]){0xBA55ED50}), 209);
            CHECK(cuModuleLoadData(&module, image));
            CHECK(cuModuleGetFunction(&function, module, "show"));
            CHECK(LAUNCH(function, NULL, &(char){'x'}, &(long){7}));
            return cuCtxSynchronize();
        }"#;
    assert_eq!(succeed(&mut driver.command(driver.compile_text("own", text, &[]))), "x7");
}

#[test]
fn python_sees_a_fault_at_the_next_sync() {
    let script = "
import fake_cuda
gpu = fake_cuda.Gpu()
buffer = gpu.alloc(4)
gpu.launch('touch', buffer, stream=gpu.stream())
gpu.free(buffer)
gpu.launch('touch', buffer)
try:
    gpu.synchronize()
except fake_cuda.CudaError as error:
    print(error.code, error)
";
    let printed = succeed(Driver::current().command("python3").args(["-c", script]));
    assert_eq!(printed, "700 CUDA error: an illegal memory access was encountered\n");
}

#[test]
fn gpudiag_runs_a_program_on_it() {
    let driver = Driver::current();
    let text = r#"
        #include "testing.h"
        int main(void) {
            Gpu gpu = open_gpu(0);
            LAUNCH(gpu.fault, NULL, &(int){700}); /* culprit */
            return cuCtxSynchronize() ? 3 : 0;
        }"#;
    let run = driver.run(&[], driver.compile_text("faulty", text, &[]), &[]);
    assert_eq!(run.status.code(), Some(3), "{run}");
    run.assert_is("/fault/error", "cudaErrorIllegalAddress");
    run.assert_on_line("/fault/location", "/* culprit */");
}
