//! Each signal reaches the command once, and gpudiag ends as the command did.

use std::os::unix::process::ExitStatusExt;

use crate::harness::{Live, Scratch, eventually, is_stopped, kill};
use crate::support;

/// Names each signal that it gets, until a line comes.
const LISTENER: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static void name(int number) { dprintf(1, "got %d.\n", number); }
int main(int count, char **arguments) {
    if (count > 1) setpgid(0, 0);
    int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGABRT, SIGURG, 40, 50};
    for (int at = 0; at < 10; at++) signal(numbers[at], name);
    dprintf(1, "ready %d\n", getpid());
    getchar();
}
"#;

fn arrives_once(signals: &[i32], to_group: bool, arguments: &str) {
    let scratch = Scratch::new();
    let listener = scratch.driver.compile_text("listener", LISTENER, &[]);
    let mut live = scratch.start(&format!("'{}' {arguments}", listener.display()));
    live.ready();
    let pid = i64::from(live.pid());
    for signal in signals {
        kill(&signal.to_string(), if to_group { -pid } else { pid });
        live.expect(&format!("got {signal}."));
    }
    // gpudiag takes signals in turn, so any copy of an earlier one comes before this.
    kill("50", pid);
    live.expect("got 50.");
    live.press_enter();
    assert!(live.finish().success());
    for signal in signals {
        assert_eq!(live.count(&format!("got {signal}.")), 1, "{:#?}", live.seen);
    }
}

const SIGNALS: [i32; 9] = [15, 10, 12, 1, 2, 3, 6, 23, 40];

#[test]
fn a_signal_to_gpudiag_arrives_once() {
    arrives_once(&SIGNALS, false, "");
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    arrives_once(&SIGNALS, true, "");
}

#[test]
fn a_signal_to_the_group_reaches_a_command_that_has_left_it() {
    arrives_once(&[15, 10], true, "leave");
}

#[test]
fn nohup_holds() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.bash("exec nohup $G run --out out ./job ready wait work"));
    live.ready();
    kill("HUP", -i64::from(live.pid()));
    kill("HUP", live.pid());
    live.press_enter();
    assert!(live.finish().success());
    assert_eq!(scratch.report()["launches"], 3);
}

#[test]
fn ignored_signals_are_inherited() {
    let scratch = Scratch::new();
    for traps in ["", "trap '' HUP INT USR1 XFSZ TSTP;"] {
        // Signals 1 to 28. glibc takes 32 and 33 for itself.
        let show = r"sed -En 's/^(SigIgn|SigBlk).*(.{7})$/\1 \2/p' /proc/self/status";
        let direct = scratch.sh(&format!("{traps} {show}")).out;
        scratch.sh(&format!("{traps} run {show}")).prints(&direct);
    }
}

#[test]
fn the_exit_status_is_the_commands() {
    let scratch = Scratch::new();
    for code in [0, 1, 42, 125, 255] {
        scratch.sh(&format!("run sh -c 'exit {code}'")).exits(code);
    }
    scratch.sh("run ./job fault").exits(0);
}

#[test]
fn gpudiag_dies_of_the_commands_signal() {
    for signal in [2, 6, 9, 11, 13, 15, 29, 30, 40] {
        let scratch = Scratch::new();
        let line = format!("ulimit -c 0; exec $G run --out out sh -c 'kill -{signal} $$'");
        assert_eq!(scratch.sh(&line).status.signal(), Some(signal));
        assert_eq!(scratch.json("out/run.json")["exit"]["signal"], signal);
        assert_eq!(scratch.report()["outcome"], "failed");
    }
}

#[test]
fn a_job_ended_through_its_group_still_gets_its_report() {
    let scratch = Scratch::new();
    let mut live = scratch.start("./job work ready wait");
    live.ready();
    kill("TERM", -i64::from(live.pid()));
    assert_eq!(live.finish().signal(), Some(15));
    assert_eq!(scratch.report()["launches"], 3);
}

#[test]
fn stopping_and_continuing_gpudiag_does_the_same_to_the_command() {
    let scratch = Scratch::new();
    let mut live = scratch.start("./job ready wait");
    let (job, gpudiag) = (live.ready(), live.pid());
    kill("TSTP", gpudiag);
    eventually("both stop", || is_stopped(job) && is_stopped(gpudiag));
    kill("CONT", gpudiag);
    live.press_enter();
    assert!(live.finish().success());
}

#[test]
fn sigterm_ends_a_run_whose_reader_is_stuck() {
    let scratch = Scratch::new();
    support::succeed(scratch.command("mkfifo").arg("pipe"));
    let flood = "head -c 100000 /dev/zero; echo ready $$ >&2; exec yes";
    let mut live = scratch.start(&format!("sh -c '{flood}' 1<>pipe"));
    live.ready();
    kill("TERM", live.pid());
    assert_eq!(live.status().signal(), Some(15));
    assert_eq!(scratch.json("out/run.json")["exit"]["signal"], 15);
}
