//! Several jobs in one report.

use serde_json::Value;

use crate::job::{assert_has, merged, scratch, text};

fn column(report: &Value, list: &str, name: &str) -> Vec<Value> {
    report[list].as_array().into_iter().flatten().map(|row| row[name].clone()).collect()
}

/// Runs a job of two ranks for each mishap.
fn jobs(mishaps: &str) -> (Value, String) {
    let scratch = scratch();
    let job = "SLURM_JOB_ID=$((++id)) bash launch 2 $G run --out out/%j/%r ./rank $mishap";
    scratch.sh(&format!("for mishap in {mishaps}; do {job}; done"));
    (merged(&scratch, "out"), text(&scratch, "out"))
}

#[test]
fn one_card_under_different_ops_is_suspected() {
    let (report, text) = jobs("1:fault 9:none 1:touch");
    assert_eq!(column(&report, "jobs", "outcome"), ["fault", "clean", "fault"]);
    assert_eq!(column(&report, "repeats", "what"), ["card"], "{report:#}");
    assert_eq!(
        [&report["findings"][0]["cause"], &report["findings"][0]["grade"]],
        ["hardware", "suspected"]
    );
    assert!(report["jobs"][0]["failed_after_ms"].is_u64());
    let row = text.lines().find(|line| line.contains("kernel touch at rank.c:")).unwrap();
    assert_has(row, "1 (0000:02:00.0)");
    assert_has(&text, "2 of the 2 faults were on one card, 0000:02:00.0");
}

#[test]
fn one_op_on_different_cards_points_at_the_code() {
    let (report, text) = jobs("0:fault 1:fault");
    assert_eq!(column(&report, "jobs", "rank"), [0, 1]);
    assert_eq!(column(&report, "repeats", "what"), ["op"], "{report:#}");
    assert_has(text, "on 2 different cards");
}

#[test]
fn the_only_card_in_use_is_not_suspected() {
    let scratch = scratch();
    scratch.sh("for m in fault touch; do rm -f board; $G run --out out/$m ./rank 0:$m; done");
    let report = merged(&scratch, "out/fault out/touch");
    assert_has(&report["repeats"][0]["summary"], "used no other");
    assert!(column(&report, "findings", "cause").is_empty());
}

#[test]
fn jobs_with_no_id_are_told_apart_by_step_folder_or_turn() {
    for (variable, out) in [("SLURM_STEP_ID", "%r"), ("X", "$n/%r"), ("X", "%r")] {
        let scratch = scratch();
        let job = format!("{variable}=$n bash launch 2 $G run --out out/{out} ./rank $n:fault");
        scratch.sh(&format!("for n in 0 1; do {job}; done"));
        let report = merged(&scratch, "out");
        assert_eq!(column(&report, "jobs", "rank"), [0, 1], "{job}");
        let is_guess = report["notes"].to_string().contains("GPUDIAG_JOB");
        assert_eq!(is_guess, (variable, out) == ("X", "%r"), "{job}");
    }
}
