//! `--hang-timeout` and `--on-hang`.

use std::os::unix::process::ExitStatusExt;

use crate::harness::{Scratch, eventually, is_alive};

#[track_caller]
fn assert_hang(scratch: &Scratch) {
    let report = scratch.report();
    assert_eq!(report["findings"][0]["cause"], "hang", "{report:#}");
    assert_eq!(report["fault"]["kernel"], "wait_flag", "{report:#}");
}

#[test]
fn a_hang_is_reported_and_the_job_may_get_over_it() {
    let scratch = Scratch::new();
    let mut live = scratch.start("--hang-timeout 300ms ./job work stall ready poll work");
    let job = live.ready();
    live.expect("still running");
    assert!(is_alive(job));
    assert_hang(&scratch);
    live.press_enter();
    assert!(live.finish().success());
    assert_eq!(scratch.report()["outcome"], "clean");
}

#[test]
fn on_hang_kill_ends_the_job() {
    for (steps, signal) in [("", 15), ("stubborn", 9)] {
        let scratch = Scratch::new();
        let mut live =
            scratch.start(&format!("--hang-timeout 300ms --on-hang kill ./job {steps} stall sync"));
        assert_eq!(live.finish().signal(), Some(signal));
        assert_hang(&scratch);
        assert_eq!(live.count("-->"), 1, "{:#?}", live.seen);
    }
}

#[test]
fn on_hang_kill_ends_workers_that_outlast_their_launcher() {
    for script in ["./job stubborn ready stall sync; true", "(./job ready stall sync &); read x"] {
        let scratch = Scratch::new();
        let mut live =
            scratch.start(&format!("--hang-timeout 300ms --on-hang kill sh -c '{script}'"));
        let worker = live.ready();
        live.status();
        eventually("the worker is gone", || !is_alive(worker));
        assert_hang(&scratch);
    }
}

#[test]
fn a_program_that_leaves_the_gpu_idle_is_not_hung() {
    let scratch = Scratch::new();
    let mut live = scratch.start("--hang-timeout 300ms --on-hang kill ./job work ready wait");
    live.ready();
    let saved_later = "grep -Eq '\"elapsed_ms\":([3-9][0-9]{3}|[0-9]{5})' out/run.json";
    eventually("the time limit is long past", || scratch.sh(saved_later).status.success());
    live.press_enter();
    assert!(live.finish().success());
    assert_eq!(scratch.report()["outcome"], "clean");
}
