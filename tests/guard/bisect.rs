//! Guard mode as one of `bisect`'s experiments.

use crate::job;
use crate::support::Driver;
use crate::support::run::Run;

/// In the seventh step, floats are written past `scratch` and over the indices behind it.
fn first_run(before: &str) -> Run {
    let text = format!(
        r#"fakePlace(1L << 44);
        CUdeviceptr scratch = ALLOCATE(4096);
        fakePlace((1L << 44) + 4096);
        CUdeviceptr indices = ALLOCATE(512), from = ALLOCATE(256), table = ALLOCATE(4096);
        CHECK(cuMemsetD32_v2(from, 0x40e00000, 64));
        {before}
        for (int step = 0; step < 10; step++) {{
            CHECK(cuMemsetD8_v2(indices, 0, 512));
            SCALE(0, scratch, from, 0, step == 6 ? 1024 + 128 : 1024); // culprit
            NOOP(0);
            CHECK(LAUNCH(kernel("gather"), 0, &indices, &table)); // victim
            if (cuCtxSynchronize()) return 3;
        }}
        return 0;"#
    );
    job(&[], &text).finish()
}

/// Replays run in gpudiag's own environment.
fn bisect(run: &mut Run) {
    run.bisect_by(run.bisect_command(&[]).env("LD_LIBRARY_PATH", Driver::current().folder()), 0);
}

#[test]
fn one_trial_finds_the_overrun_that_reaches_the_damaged_value() {
    let mut run = first_run("");
    run.assert_is("/findings/0/steps/0/kind", "run-guard");
    bisect(&mut run);
    run.assert_cause("out-of-bounds", "inferred");
    run.assert_is(
        "/summary",
        "kernel scale wrote outside its buffer, and kernel gather then failed on the damaged data",
    );
    run.assert_on_line("/findings/0/culprit/location", "// culprit");
    run.assert_on_line("/fault/location", "// victim");
    run.assert_says(
        "/findings/0/evidence",
        "497 to 512 bytes past the end of a buffer of 4,096 bytes",
    );
    assert_eq!(run.results().len(), 1);
    assert!(!run.at("/notes").to_string().contains("another way"), "{run}");
}

#[test]
fn an_overrun_elsewhere_is_noted_and_not_blamed() {
    let mut run = first_run(
        "fakePlace((1L << 45) + 8192);
        CUdeviceptr other = ALLOCATE(4096);
        fakePlace((1L << 45) + 12288);
        ALLOCATE(4096);
        SCALE(0, other, from, 0, 1030);",
    );
    bisect(&mut run);
    run.assert_on_line("/findings/0/culprit/location", "// culprit");
    run.assert_says(
        "/notes",
        "kernel scale goes outside its buffer, which may be what harmed kernel gather",
    );
    assert_eq!(run.results().len(), 3);
}
