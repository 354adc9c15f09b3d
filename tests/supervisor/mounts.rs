//! Full, absent and noexec file systems, each in a mount namespace of its own.
//!
//! Run them with `cargo test --test supervisor mounts -- --ignored`.

use crate::harness::{Ended, Scratch, assert_fault, assert_unseen};

const FILL: &str = "fill() { cat /dev/zero > $1/filler 2>/dev/null; }";

fn isolated(scratch: &Scratch, mounts: &str, line: &str) -> Ended {
    let script = format!("{FILL}; mkdir disk; {{ {mounts}; }} || exit 99; {line}");
    let mut command = scratch.command("unshare");
    command.args(["--user", "--map-root-user", "--mount", "bash", "-c", &script]);
    command.output().unwrap().into()
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_full_or_absent_dev_shm_does_not_matter() {
    for mounts in
        ["mount -t tmpfs -o size=4k x /dev/shm && ! fill /dev/shm", "mount -t tmpfs x /dev"]
    {
        let scratch = Scratch::new();
        isolated(&scratch, mounts, "$G run --out out ./job fault").exits(0);
        assert_fault(&scratch.report());
    }
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_noexec_or_full_temporary_folder_is_passed_over() {
    for mounts in ["mount -t tmpfs -o noexec x disk", "mount -t tmpfs -o size=4k x disk"] {
        let scratch = Scratch::new();
        isolated(&scratch, mounts, "TMPDIR=$PWD/disk $G run --out out ./job fault").exits(0);
        assert_fault(&scratch.report());
    }
}

#[test]
#[ignore = "needs mount namespaces"]
fn with_no_folder_for_the_probe_the_job_runs_unwatched() {
    let scratch = Scratch::new();
    // The checkout may lie under /tmp, so only the probe's own folders there are covered.
    let mounts = "for f in disk /tmp/gpudiag-0 /var/tmp/gpudiag-0; do \
        mkdir -p $f && mount -t tmpfs -o noexec,mode=755 x $f || exit 99; done";
    let run = "env -u TMPDIR -u HOME -u XDG_CACHE_HOME -u XDG_RUNTIME_DIR $G run --out disk/out";
    let ended = isolated(&scratch, mounts, &format!("{run} ./job fault ran && cp -r disk/out ."));
    ended.exits(0).prints("ran\n").says("noexec").says("TMPDIR");
    assert_eq!(scratch.report()["outcome"], "unknown");
}

#[test]
#[ignore = "needs mount namespaces"]
fn on_a_full_or_read_only_disk_the_job_is_still_diagnosed() {
    let line = "TMPDIR=$PWD $G run --out disk/out ./job fault ran";
    let full = isolated(&Scratch::new(), "mount -t tmpfs -o size=4k x disk && ! fill disk", line);
    let full = full.exits(0).prints("ran\n").says("cudaErrorIllegalAddress");
    assert!(!full.says("could not be saved").err.contains("is saved in"));
    let read_only = isolated(&Scratch::new(), "mount -t tmpfs -o ro x disk", line);
    read_only.exits(0).says("cudaErrorIllegalAddress").says("cannot save the run");
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_disk_with_too_little_room_turns_the_dump_off() {
    let scratch = Scratch::new();
    let line = "$G run --dump --out disk/out env && cp -r disk/out .";
    let ended = isolated(&scratch, "mount -t tmpfs -o size=8m x disk", line);
    assert!(!ended.exits(0).says("--dump is off").says("free").out.contains("COREDUMP"));
    assert_unseen(&scratch.report(), "core dump");
}
