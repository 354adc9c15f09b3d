//! A job that cannot be watched still runs, and is never called clean.

use crate::harness::{Scratch, assert_fault, assert_unseen};
use crate::support;

#[track_caller]
fn assert_unknown(scratch: &Scratch, why: &str) {
    let report = scratch.report();
    assert_eq!(report["outcome"], "unknown", "{report:#}");
    assert_unseen(&report, why);
    scratch.sh("$G report out").exits(2);
}

#[test]
fn a_command_that_uses_no_gpu_is_clean() {
    let scratch = Scratch::new();
    scratch.sh("run sh -c 'ls; ls'").exits(0);
    assert_eq!(scratch.report()["outcome"], "clean");
}

#[test]
fn a_static_program() {
    let scratch = Scratch::new();
    scratch.write("static.c", "#include <stdio.h>\nint main(void) { puts(\"ran\"); }");
    support::succeed(scratch.command("cc").args(["-static", "static.c", "-o", "static"]));
    scratch.sh("run ./static").exits(0).prints("ran\n");
    assert_unknown(&scratch, "statically linked");
}

#[test]
fn a_setuid_program() {
    for command in ["./setuid ran", "sh -c './setuid ran; true'"] {
        let scratch = Scratch::new();
        let line = format!("cp /bin/echo setuid; chmod u+s setuid; run {command}");
        scratch.sh(&line).exits(0).prints("ran\n");
        assert_unknown(&scratch, "setuid");
    }
}

#[test]
fn a_job_started_with_its_variables_cleared() {
    for clear in ["-i LD_LIBRARY_PATH=$LD_LIBRARY_PATH", "-u LD_PRELOAD"] {
        let scratch = Scratch::new();
        scratch.sh(&format!("run env {clear} ./job fault ran")).exits(0).prints("ran\n");
        assert_unknown(&scratch, "LD_PRELOAD");
    }
}

#[test]
fn a_job_that_escapes_after_another_was_watched() {
    let scratch = Scratch::new();
    scratch.sh("run sh -c './job work; env -u LD_PRELOAD ./job fault'").exits(0);
    assert_unseen(&scratch.report(), "without the probe");
}

#[test]
fn a_lasting_job_that_escapes_beside_a_watched_one() {
    let scratch = Scratch::new();
    let mut live = scratch.start("sh -c './job work; env -u LD_PRELOAD ./job wait'");
    let noticed = || scratch.sh("grep -q 'without the probe' out/run.json").status.success();
    crate::harness::eventually("it is noticed", noticed);
    live.press_enter();
    live.finish();
    assert_unknown(&scratch, "without the probe");
}

#[test]
fn gpudiag_itself_needs_no_variables() {
    let scratch = Scratch::new();
    scratch.sh("env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH $G run --out out env ./job fault").exits(0);
    assert_fault(&scratch.report());
}

#[test]
fn a_file_size_limit_too_low_for_the_recording() {
    let scratch = Scratch::new();
    scratch.sh("ulimit -f 8000; run ./job fault ran").exits(0).prints("ran\n");
    assert_unknown(&scratch, "ulimit -f");
}

fn run_within_file_size(blocks: u32, prepare: &str) {
    let run = "$G run --out limited --format json ./job fault ran";
    let line = format!("export TMPDIR=$PWD; {prepare} ulimit -f {blocks}; {run}");
    Scratch::new().sh(&line).exits(0).prints("ran\n").says("\"outcome\": \"unknown\"");
}

#[test]
fn a_file_size_limit_too_low_for_the_probe() {
    run_within_file_size(1, "");
}

#[test]
fn a_file_size_limit_of_zero() {
    run_within_file_size(0, "run true 2>/dev/null;");
}
