//! SIGKILL at random moments leaves every recording readable.

use std::collections::HashMap;
use std::time::Duration;

use crate::harness::{Scratch, kill};

/// victims.c has this many, and each may have been inside a launch.
const THREADS: u64 = 2;

fn with_victims() -> Scratch {
    let scratch = Scratch::new();
    let victims = scratch.driver.compile("tests/supervisor/victims.c", &[]);
    std::os::unix::fs::symlink(victims, scratch.path("victims")).unwrap();
    scratch
}

#[test]
fn a_thousand_killed_programs_each_leave_all_their_launches() {
    for seed in 0..10 {
        let scratch = with_victims();
        let ended = scratch.sh(&format!("run ./victims 100 {seed}")).exits(0);
        let report = scratch.sh("$G report --format json out").exits(0).json();
        assert_eq!(report["unseen"], serde_json::json!([]), "seed {seed}");
        let saved = 0..scratch.json("out/run.json")["processes"].as_u64().unwrap();
        let processes = saved.map(|index| scratch.json(&format!("out/process-{index}.json")));
        let recorded: HashMap<String, u64> = processes
            .map(|process| (process["pid"].to_string(), process["launches"].as_u64().unwrap()))
            .collect();
        assert_eq!(ended.out.lines().count(), 100);
        for (pid, made) in ended.out.lines().filter_map(|line| line.split_once(' ')) {
            let (made, seen) =
                (made.parse::<u64>().unwrap(), recorded.get(pid).copied().unwrap_or(0));
            assert!(
                (made..=made + THREADS).contains(&seen),
                "seed {seed}: {seen} of {made} launches"
            );
        }
    }
}

#[test]
fn a_folder_is_readable_whenever_gpudiag_itself_is_killed() {
    let scratch = with_victims();
    for round in 0..40 {
        // Each signal makes gpudiag save, so that it is often killed in the middle of that.
        let job = format!("echo ready $$; while kill -URG $PPID; do ./victims 3 {round}; done");
        let mut live = scratch.start(&format!("sh -c '{job}'"));
        live.ready();
        std::thread::sleep(Duration::from_millis(round * round * 37 % 250));
        kill("KILL", -i64::from(live.pid()));
        live.finish();
        let report =
            scratch.sh("$G report --format json out; s=$?; rm -r out; exit $s").exits(2).json();
        assert_eq!(report["outcome"], "unknown", "{report:#}");
        assert!(!report["unseen"].to_string().contains("damaged"), "{report:#}");
    }
}
