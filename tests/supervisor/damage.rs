//! `gpudiag report` on run folders that are not as `run` left them.

use crate::harness::{Ended, Scratch, assert_fault, assert_unseen};

/// Shell lines that spoil the file `$F`.
const SPOILERS: [&str; 9] = [
    "rm $F",
    ": > $F",
    "truncate -s 20 $F",
    "cp /bin/sh $F",
    "echo '\"text\"' > $F",
    "rm $F; mkdir $F",
    "rm $F; mkfifo $F",
    "truncate -s 1G $F",
    "yes [ | head -100000 > $F",
];
/// Valid JSON of another kind.
const FOREIGN: [&str; 3] = ["echo {} > $F", "echo [] > $F", "cp ../out/report.json $F"];

fn saved(steps: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("run ./job {steps}"));
    scratch
}

fn report_after(scratch: &Scratch, file: &str, spoiler: &str) -> Ended {
    let copy = format!("rm -rf copy; cp -r out copy; (cd copy; F={file}; {spoiler})");
    scratch.sh(&format!("{copy}; $G report --format json copy"))
}

#[test]
fn what_is_no_run_folder_is_named() {
    let scratch = saved("work");
    scratch.sh("$G report missing").exits(2).says("does not exist");
    scratch.sh("$G report out/output.log").exits(2).says("gpudiag explain");
    scratch.sh("mkdir -p empty/inside; $G report empty").exits(2).says("not a run folder");
}

#[test]
fn a_damaged_manifest_is_refused() {
    let scratch = saved("work");
    let too_many = "sed -i 's/\"processes\":1/\"processes\":99999999999/' $F";
    for spoiler in SPOILERS.iter().chain(&FOREIGN).chain([&too_many]) {
        report_after(&scratch, "run.json", spoiler).exits(2).says("run.json").prints("");
    }
}

#[test]
fn a_newer_format_is_refused_with_both_numbers() {
    let newer = "sed -i 's/\"format\":1/\"format\":7/' $F";
    let ended = report_after(&saved("work"), "run.json", newer).exits(2);
    ended.says("format 7").says("format 1").says("newer gpudiag");
}

#[test]
fn a_run_with_a_damaged_recording_is_never_clean() {
    let scratch = saved("work fault");
    for spoiler in SPOILERS.iter().chain(&FOREIGN) {
        let report = report_after(&scratch, "process-0.json", spoiler).json();
        assert_eq!(report["outcome"], "unknown", "{spoiler}");
        assert_unseen(&report, "process-0.json");
    }
}

#[test]
fn other_damage_costs_only_that_file() {
    let scratch = saved("work fault");
    for spoiler in SPOILERS {
        let report = report_after(&scratch, "gpus.json", spoiler).exits(1).json();
        assert_fault(&report);
        assert_unseen(&report, "gpus.json");
        assert_fault(&report_after(&scratch, "output.log", spoiler).exits(1).json());
    }
    assert_unseen(&report_after(&scratch, "output.log", "rm $F").json(), "output.log");
}

#[test]
fn stray_files_and_new_fields_change_nothing() {
    let scratch = saved("work fault");
    let line = "echo x > process-1.json; rm report.*; sed -i 's/^{/{\"new\":1,/' $F process-0.json";
    assert_eq!(report_after(&scratch, "run.json", line).json(), scratch.report());
}
