//! Reads a program's output or a saved log, of any size, into the few things that matter.
//!
//! `input` undoes how the file was saved, `lines` splits and skims it, `clean` takes colours and
//! prefixes off each line, and `collect` passes it to the parsers and folds what they find.

mod asserts;
mod clean;
mod collect;
mod harmless;
mod input;
mod join;
mod kept;
mod lines;
mod native;
mod notebook;
mod numbers;
mod recovery;
mod status;
#[cfg(test)]
mod tests;
mod traceback;

use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::evidence::frame::Frame;

/// What a log says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    /// Errors of CUDA, its libraries and the driver, in order, with repeats folded.
    pub errors: Vec<LoggedError>,
    /// One for each assert in GPU code that failed.
    pub asserts: Vec<DeviceAssert>,
    /// The last uncaught Python exception of any kind, other than a launcher's summary.
    pub exception: Option<Exception>,
    /// The first and the last Python exceptions, in order.
    pub exceptions: Vec<Exception>,
    /// The lines worth reading again: the start, the end, those about GPUs or failures, and those
    /// just before an error.
    pub lines: Vec<Line>,
    /// What was left unread, and why.
    pub gaps: Vec<String>,
    /// The names of the files, where several were joined.
    pub files: Vec<String>,
    /// A run knows these two without a line that says so: where it ran, and that it had
    /// CUDA_LAUNCH_BLOCKING=1 with no probe to say more.
    pub on_windows: bool,
    pub launches_block: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoggedError {
    /// The name that the report gives it. None if the log has no code for it, or none that is known.
    pub name: Option<String>,
    /// The line, without colours and prefixes.
    pub text: String,
    pub rank: Option<u32>,
    /// Innermost first: the traceback that ends in it, or the place that a check macro printed.
    pub stack: Vec<Frame>,
    /// A native stack printed after it, innermost first, with names as printed.
    pub native: Vec<Frame>,
    /// A warning, known noise, or an error that the program says it got over.
    pub harmless: bool,
    /// It ended a traceback or the process.
    pub raised: bool,
    /// How a bare number was read.
    pub decoded: Option<String>,
    /// The line on which it first appears, from 1.
    pub at: u64,
    pub last_at: u64,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeviceAssert {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub condition: String,
    /// How many threads reported it.
    pub count: u64,
    /// The first of them.
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub rank: Option<u32>,
    /// The line of the log on which it first appears, from 1.
    pub at: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exception {
    /// Its type and the first line of its message.
    pub text: String,
    /// Innermost first.
    pub stack: Vec<Frame>,
    pub rank: Option<u32>,
    /// The line that holds `text`, from 1.
    pub at: u64,
    /// Python ignored it, or the program says that it carried on.
    pub handled: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    /// Its number, from 1.
    pub at: u64,
    /// Without colours and prefixes.
    pub text: String,
    pub rank: Option<u32>,
    pub kind: LineKind,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LineKind {
    #[default]
    Message,
    /// A message that is marked as a warning.
    Warning,
    /// A frame of a stack, or source code quoted by one.
    Stack,
    /// Advice that a framework adds to every error.
    Boilerplate,
    /// A message that healthy programs print, and why it does no harm.
    Noise(&'static str),
}

impl Exception {
    /// Whether its traceback starts at the top level of a script.
    pub fn reached_top(&self) -> bool {
        let outermost = self.stack.last().and_then(|frame| frame.function.as_deref());
        matches!(outermost, Some("<module>" | "_run_module_as_main"))
    }
}

impl Line {
    /// Whether it says that a process crashed or exited with a failure.
    pub fn is_death(&self) -> bool {
        self.kind == LineKind::Message && harmless::is_death(&self.text.to_ascii_lowercase())
    }

    /// Whether it reports work that was done, such as a training step or a saved file.
    pub fn is_progress(&self) -> bool {
        self.kind == LineKind::Message && recovery::is_progress(&self.text.to_ascii_lowercase())
    }
}

/// Reads a saved log: plain, gzipped, UTF-16 or a notebook. Memory use does not grow with its size.
pub fn read(source: impl Read) -> Result<Log> {
    let text = input::text(source)?;
    let mut collector = collect::Collector::default();
    let ended = lines::scan(text, &mut collector);
    let mut log = collector.finish();
    if let Err(error) = ended {
        if log.lines.is_empty() {
            return Err(error).context("it could not be read");
        }
        log.gaps.push(format!("the end of the log, which could not be read ({error})"));
    }
    ensure!(
        !log.lines.is_empty(),
        "it is empty. Errors go to standard error, so save both streams: CMD > out.log 2>&1"
    );
    Ok(log)
}

/// Reads what a program wrote to standard output and standard error, whatever that is.
pub fn read_output(output: &[u8]) -> Log {
    let mut collector = collect::Collector::default();
    lines::scan(output, &mut collector).expect("reading from memory cannot fail");
    collector.finish()
}

/// Parses one of the tables that are built into the program.
pub fn table<T: serde::de::DeserializeOwned>(source: &str) -> T {
    toml::from_str(source).expect("the built-in tables are valid")
}

/// Compiles one of this module's own patterns, with ASCII classes, which are far quicker to build.
fn pattern(source: &str) -> regex::Regex {
    let ascii = source
        .replace(r"\b", r"(?-u:\b)")
        .replace(r"\w", "[0-9A-Za-z_]")
        .replace(r"\d", "[0-9]")
        .replace(r"\s", r"[\x20\t]")
        .replace(r"\S", r"[^\x20\t]");
    regex::Regex::new(&ascii).expect("the pattern is valid")
}
