//! Which rank never reached the collective.

use serde_json::Value;

use crate::harness::{Live, Scratch, eventually, kill};
use crate::job::{assert_has, assert_states, merged, scratch, text};

/// Runs four ranks until this many are saved as hung at step 4, and then stops them all.
fn hung(mishap: &str, stuck: usize) -> [(Scratch, Value); 2] {
    let run = "$G run --hang-timeout 1s --out";
    [format!("{run} out bash launch 4"), format!("bash launch 4 {run} out/%r")].map(|line| {
        let scratch = scratch();
        let mut live = Live::start(scratch.bash(&format!("{line} ./rank {mishap}")));
        let count = r#"grep -rl '"hang":{' out | xargs grep -l '"launched":[45]' | wc -l"#;
        eventually("the ranks hang", || scratch.sh(count).out.trim() == stuck.to_string());
        kill("TERM", -i64::from(live.pid()));
        live.finish();
        let report = merged(&scratch, "out");
        (scratch, report)
    })
}

#[test]
fn the_rank_that_never_came_is_named_with_its_last_work() {
    for (scratch, report) in hung("2:linger", 3) {
        assert_states(&report, "victim victim behind* victim");
        let lead = &report["findings"][0];
        assert_eq!([&lead["cause"], &lead["grade"]], ["hang", "inferred"], "{report:#}");
        assert_has(&lead["culprit"]["location"]["source"], "forward");
        assert_has(&report["fault"]["location"]["source"], "collective");
        let text = text(&scratch, "out");
        assert_has(&text, "rank 2 never reached the AllReduce");
        assert_has(&text, "the 5th collective");
        assert_has(&text, "had launched only 4 collectives");
    }
}

#[test]
fn a_rank_that_finished_early_is_behind() {
    for (_, report) in hung("0:leave", 3) {
        assert_states(&report, "behind* victim victim victim");
    }
}

#[test]
fn a_rank_that_is_stuck_in_its_own_kernel_comes_before_those_that_wait() {
    for (_, report) in hung("3:spin", 4) {
        assert_states(&report, "victim victim victim failed*");
        assert_eq!(report["fault"]["kernel"], "wait_flag", "{report:#}");
    }
}

#[test]
fn ranks_in_different_collectives_are_shown_side_by_side() {
    for (_, report) in hung("1:broadcast", 4) {
        assert_states(&report, "victim victim victim victim");
        assert_has(&report["summary"], "different collectives");
        assert_has(&report["findings"][0]["evidence"], "rank 1 waited in Broadcast");
    }
}

#[test]
fn a_job_that_was_stopped_between_collectives_has_no_rank_behind() {
    let scratch = scratch();
    let mut live = Live::start(scratch.bash("bash launch 2 $G run --out out/%r ./rank 1:linger"));
    live.ready();
    kill("TERM", -i64::from(live.pid()));
    live.finish();
    // On a machine so slow that the wait was long, there is a suspect, but still no verdict.
    assert_ne!(merged(&scratch, "out")["outcome"], "fault");
}
