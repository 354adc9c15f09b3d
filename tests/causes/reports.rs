//! What a report says beyond one rule: whose fault it is, graphs, crashes and other tools.

use crate::harness::{FAR, Program, program, run, run_dumping};

#[test]
fn the_hardware_is_blamed_for_a_hardware_xid() {
    let text = "DOOMED(NULL);
        nvml(\"XIDS=48\");
        await_reading(\"code.:48\");
        return finish();";
    let run = program(text).job().with_nvml(&[]).judge();
    run.finds("hardware", "inferred").blames(Some("hardware"));
    run.does_not_claim("host-pointer").assert_is("/fault/certainty", "unknown");
}

#[test]
fn the_hardware_is_not_blamed_for_a_programs_xid() {
    let text = "nvml(\"XIDS=31\");
        await_reading(\"code.:31\");
        LAUNCH(KERNEL(\"_Z4fillPf\", fakeTouch, 8), NULL, NIL); // here
        SYNC();";
    program(text)
        .job()
        .with_nvml(&[])
        .judge()
        .is_placed("cudaErrorIllegalAddress")
        .finds("null-pointer", "inferred")
        .blames(Some("program"));
}

#[test]
fn without_nvml_the_rest_stands_and_the_gap_is_named() {
    let text = "LAUNCH(KERNEL(\"_Z4fillPf\", fakeTouch, 8), NULL, NIL);
        SYNC();";
    let run = program(text).job().with_nvml(&["INIT=9"]).judge();
    run.finds("null-pointer", "inferred");
    run.assert_says("/unseen", "the GPU's health");
}

#[test]
fn an_error_that_names_its_cause_needs_no_printing() {
    let text = "int main(void) { return cuInit(0); }";
    program(text)
        .job()
        .env("FAKE_CUDA_FAIL", "cuInit:100")
        .judge()
        .finds("no-device", "inferred")
        .blames(Some("environment"));
}

#[test]
fn a_dump_picks_the_node_of_a_graph() {
    let text = "CUstream stream = apart();
        CUdeviceptr x = ALLOC_AT(FAR, MIB);
        CUfunction scale = SCRIPTED(\"scale\", 8);
        FAIL_WITH(700);
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        NOOP(stream);
        cuLaunchKernel(scale, 64, 2, 1, 256, 1, 1, 0, stream, (void *[]){&x}, NULL); // here
        NOOP(stream);
        cuGraphLaunch(end_capture(stream, 3), stream); // replay
        return dump();";
    let run = run_dumping("scale", FAR + (4 << 20), text);
    run.is_placed("cudaErrorIllegalAddress").finds("out-of-bounds", "inferred");
    run.assert_is("/fault/kernel", "scale");
    run.assert_on_line("/fault/replayed_at", "// replay");
}

#[test]
fn a_crash_in_a_stripped_build_gives_an_offset_and_the_flags_to_rebuild_with() {
    let text = "int *x = (int *)ALLOC(MIB);
        mprotect(x, MIB, PROT_NONE);
        return x[7];";
    let [stripped, whole] =
        [&["-O2", "-s"][..], &["-O2"]].map(|cc| Program { cc, ..program(text) }.run());
    stripped.finds("host-pointer", "observed").says("allocated at scene+0x");
    stripped.assert_is("/fault/location/line", None::<u32>);
    stripped.assert_says("/fault/location/offset", "0x");
    stripped.assert_is("/fault/location/offset", whole.at("/fault/location/offset").clone());
    stripped.assert_says("/unseen", "Rebuild it with -g");
}

#[test]
fn floats_and_addresses_are_not_shown_as_changed_numbers() {
    let text = "CUfunction scale = SCRIPTED(\"scale\", 8, 4, 4);
        for (int step = 0; step < 2; step++) {
            FAIL_WITH(step ? 700 : 0);
            LAUNCH(scale, NULL, &(CUdeviceptr){step ? ALLOC(MIB) : 0}, &(float){step + 0.5}, &(int){5 - 8 * step});
        }
        SYNC();";
    let run = run(text);
    run.assert_says("/fault/evidence", "last finished, parameter 3 went from 5 to -3");
}

#[test]
fn a_debugger_is_named_as_a_gap() {
    let driver = crate::support::Driver::current();
    let scene = program("NOOP(NULL); return finish();").build(&driver);
    for tool in ["cuda-gdb", "compute-sanitizer"] {
        let job = driver.gpudiag(&[], format!("./{tool}"), &[scene.to_str().unwrap()]);
        std::os::unix::fs::symlink("/usr/bin/nice", job.scratch().join(tool)).unwrap();
        job.judge().assert_says("/unseen", tool);
    }
}
