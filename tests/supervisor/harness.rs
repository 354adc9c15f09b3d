//! A scratch folder to run gpudiag in, and ways to follow it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::Driver;

pub const GPUDIAG: &str = env!("CARGO_BIN_EXE_gpudiag");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(45);

pub struct Scratch {
    folder: TempDir,
    pub driver: Driver,
}

impl Scratch {
    /// It holds `./job`, built from job.c.
    pub fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let driver = Driver::current();
        let job = driver.compile("tests/supervisor/job.c", &[]);
        std::os::unix::fs::symlink(job, folder.path().join("job")).unwrap();
        Self { folder, driver }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.driver.command(program);
        command.current_dir(self.folder.path()).env("G", GPUDIAG).stdin(Stdio::null());
        heed_signals(&mut command);
        command
    }

    /// A bash line, in which `$G` is gpudiag and `run` is `gpudiag run --out out`.
    pub fn bash(&self, line: &str) -> Command {
        let mut command = self.command("bash");
        command.arg("-c").arg(format!("run() {{ \"$G\" run --out out \"$@\"; }}\n{line}"));
        command
    }

    pub fn sh(&self, line: &str) -> Ended {
        self.bash(line).output().unwrap().into()
    }

    /// Starts `gpudiag run --out out ARGUMENTS` as the leader of a process group.
    pub fn start(&self, arguments: &str) -> Live {
        Live::start(self.bash(&format!("exec \"$G\" run --out out {arguments}")))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn report(&self) -> Value {
        self.json("out/report.json")
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// Under `nohup` or a script's `&` the tests ignore some signals, and a child would inherit that.
#[allow(unsafe_code)]
fn heed_signals(command: &mut Command) {
    let reset = || {
        for signal in 1..=64 {
            // SAFETY: no handler is installed. A signal that cannot be changed only gives an error.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the hook calls only `signal`, which is safe between fork and exec.
    unsafe { command.pre_exec(reset) };
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        assert!(!self.err.contains("has a bug"), "{}", self.err);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.out, text, "{}", self.err);
        self
    }

    /// Standard error has this phrase, however it is wrapped.
    #[track_caller]
    pub fn says(self, phrase: &str) -> Self {
        let words = self.err.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(phrase), "no {phrase:?} in:\n{}", self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A running command, with standard output and standard error as one stream of lines.
pub struct Live {
    child: Child,
    lines: Receiver<String>,
    pub seen: Vec<String>,
}

impl Live {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.process_group(0).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { child, lines, seen: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line with this phrase, and gives what follows it.
    #[track_caller]
    pub fn expect(&mut self, phrase: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|_| panic!("no {phrase:?} in {:#?}", self.seen));
            self.seen.push(line.clone());
            if let Some((_, rest)) = line.split_once(phrase) {
                return rest.trim().to_owned();
            }
        }
    }

    /// The process id that a job prints when it is ready.
    #[track_caller]
    pub fn ready(&mut self) -> u32 {
        self.expect("ready ").parse().unwrap()
    }

    pub fn press_enter(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        eventually("gpudiag ends", || self.child.try_wait().unwrap().is_some());
        self.child.try_wait().unwrap().unwrap()
    }

    /// Waits until every writer has closed the output.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.seen.push(line),
                Err(RecvTimeoutError::Disconnected) => return self.status(),
                Err(RecvTimeoutError::Timeout) => panic!("no end after {:#?}", self.seen),
            }
        }
    }

    pub fn count(&self, phrase: &str) -> usize {
        self.seen.iter().filter(|line| line.contains(phrase)).count()
    }

    /// The processes of its group, dead ones that nobody has reaped included.
    pub fn group(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| stat(pid, 2) == Some(self.pid().to_string())).collect()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if !self.group().is_empty() {
            let group = Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

/// A field of /proc/PID/stat, counted from the state.
fn stat(pid: u32, field: usize) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    text.rsplit_once(')')?.1.split_whitespace().nth(field).map(String::from)
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state != "Z")
}

pub fn is_stopped(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state == "T")
}

/// A negative target is a process group.
pub fn kill(signal: &str, target: impl Into<i64>) {
    let line = format!("kill -s {signal} -- {}", target.into());
    crate::support::succeed(Command::new("bash").args(["-c", &line]));
}

#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_unseen(report: &Value, phrase: &str) {
    assert!(report["unseen"].to_string().contains(phrase), "no {phrase:?} unseen in {report:#}");
}

/// The report places job.c's `fault` step.
#[track_caller]
pub fn assert_fault(report: &Value) {
    assert_eq!(report["outcome"], "fault", "{report:#}");
    assert_eq!(report["fault"]["error"], "cudaErrorIllegalAddress", "{report:#}");
    assert_eq!(report["fault"]["kernel"], "fault", "{report:#}");
}

pub fn mode(path: &Path) -> u32 {
    std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap()) & 0o777
}
