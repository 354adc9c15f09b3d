//! Starts rank.c as a job, and reads what is said of its ranks.

use serde_json::Value;

use crate::harness::Scratch;

/// `launch N CMD...` starts N ranks, waits for all, and fails if one did.
const LAUNCH: &str = r#"#!/bin/bash
export WORLD_SIZE=$1; shift; rm -f board
for ((rank = 0; rank < WORLD_SIZE; rank++)); do RANK=$rank "$@" & pids+=($!); done
for pid in "${pids[@]}"; do wait $pid 2>/dev/null || status=1; done
exit $status
"#;

/// A folder that holds `./rank` and `launch`, which is started with `bash launch`.
pub fn scratch() -> Scratch {
    let scratch = Scratch::new();
    let rank = scratch.driver.compile("tests/cluster/rank.c", &[]);
    std::os::unix::fs::symlink(rank, scratch.path("rank")).unwrap();
    scratch.write("launch", LAUNCH);
    scratch
}

pub fn merged(scratch: &Scratch, folders: &str) -> Value {
    scratch.sh(&format!("$G report --format json {folders}")).json()
}

/// The text report, with its wrapping undone.
pub fn text(scratch: &Scratch, folders: &str) -> String {
    scratch.sh(&format!("$G report {folders}")).out.replace("\n      ", " ").replace("\n     ", " ")
}

/// Changes the manifest of a saved run.
pub fn edit(scratch: &Scratch, run: &str, change: impl FnOnce(&mut Value)) {
    let name = format!("{run}/run.json");
    let mut manifest = scratch.json(&name);
    change(&mut manifest);
    scratch.write(&name, manifest.to_string());
}

/// Each rank's state in order, with a `*` after the one that failed first.
#[track_caller]
pub fn assert_states(report: &Value, expected: &str) {
    let state = |rank: &Value| {
        format!(
            "{}{}",
            rank["state"].as_str().unwrap(),
            if rank["first"] == true { "*" } else { "" }
        )
    };
    let states: Vec<_> = report["ranks"].as_array().into_iter().flatten().map(state).collect();
    assert_eq!(states.join(" "), expected, "{report:#}");
}

#[track_caller]
pub fn assert_has(text: impl ToString, phrase: &str) {
    assert!(text.to_string().contains(phrase), "no {phrase:?} in {}", text.to_string());
}

/// The report places the `fault` mishap of this rank.
#[track_caller]
pub fn assert_blames(report: &Value, rank: usize) {
    crate::harness::assert_fault(report);
    assert_eq!(report["fault"]["rank"], rank, "{report:#}");
    assert_eq!(report["ranks"][rank]["first"], true, "{report:#}");
    assert_has(&report["fault"]["location"]["source"], "culprit");
}
