//! `--repeat` and `--verdict`.

use std::os::unix::process::ExitStatusExt;

use crate::harness::{Scratch, assert_fault, kill};

/// `sh flaky A B C` gives the job step A in its first run, B in its second, and so on.
fn flaky() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("flaky", "shift $(cat runs 2>/dev/null | wc -l); echo >> runs; exec ./job $1");
    scratch
}

#[test]
fn it_stops_at_the_first_fault_and_keeps_that_run_alone() {
    let scratch = flaky();
    let ended =
        scratch.sh("$G run --repeat 9 sh flaky one fail two fault never").prints("one\ntwo\n");
    let ended =
        ended.says("run 1 of 9: the command succeeded").says("showed in run 4 of 9; 1 failed");
    assert_eq!(ended.err.matches("is saved in").count(), 1);
    assert_eq!(scratch.sh("ls gpudiag-runs | wc -l").out.trim(), "1");
    assert_fault(&scratch.sh("$G report --format json").json());
}

#[test]
fn the_last_run_lands_in_the_named_folder() {
    let scratch = flaky();
    scratch.sh("run --repeat 3 sh flaky work work fault");
    assert_fault(&scratch.report());
}

#[test]
fn the_jobs_own_files_are_not_cleared_away() {
    let scratch = Scratch::new();
    scratch
        .sh("run --repeat 3 sh -c 'echo step >> out/mine'")
        .exits(0)
        .says("no GPU fault in 3 runs");
    assert_eq!(scratch.text("out/mine").lines().count(), 3);
}

#[test]
fn each_run_gets_the_same_input_and_descriptors() {
    let line =
        "echo data > in; run --repeat 3 sh -c 'cat; echo x >&7' < in 7> side | cat; cat side";
    Scratch::new().sh(line).prints("data\ndata\ndata\nx\nx\nx\n");
}

#[test]
fn a_program_that_keeps_failing_for_another_reason_is_given_up_on() {
    Scratch::new()
        .sh("run --repeat 99 ./job ran fail")
        .exits(1)
        .prints("ran\nran\nran\n")
        .says("stopped early");
}

#[test]
fn a_signal_ends_the_series_even_if_the_program_takes_it_well() {
    let scratch = Scratch::new();
    scratch.write("calm", "trap 'exit 0' TERM; echo ready $$; while :; do sleep 0.05; done");
    let mut live = scratch.start("--repeat 99 --verdict sh calm");
    live.ready();
    kill("TERM", live.pid());
    assert_eq!(live.finish().signal(), Some(15));
    assert_eq!(live.count("ready"), 1);
}

#[test]
fn one_rank_is_not_repeated_alone() {
    Scratch::new()
        .sh("RANK=1 WORLD_SIZE=2 run --repeat 2 true")
        .exits(125)
        .says("before the launcher");
}

#[test]
fn the_verdict_suits_git_bisect() {
    let cases = [
        ("./job work", 0),
        ("./job fault", 1),
        ("./job fault raise 6", 1),
        ("./job fail", 125),
        ("./job raise 9", 125),
        ("./missing", 125),
        ("--repeat 2 sh flaky work work", 0),
        ("--repeat 2 sh flaky fail fault", 1),
        ("--repeat 2 sh flaky fail work", 125),
    ];
    for (arguments, status) in cases {
        flaky().sh(&format!("run --verdict {arguments}")).exits(status);
    }
}
