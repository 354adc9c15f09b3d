//! Marks the errors that a program got over, which only the lines after them can tell.

use std::sync::LazyLock;

use regex::Regex;

use super::harmless::is_survivable;
use super::{Exception, Line, LineKind, Log, LoggedError, pattern};
use crate::codes::{self, XidClass};

/// How many lines after an error the program may say that it carries on.
const SAID_AFTER: u64 = 8;
/// After this many lines of progress, a later death is not put down to an earlier error.
const WORKED_ON: usize = 3;
/// A job script's closing lines can read as a little work, so it takes this much to show that a
/// traceback which reaches the top of a script was not the end of the job.
const RAN_AGAIN: usize = 20;

static RECOVERY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(?:retry(?:ing)?\b|trying (?:again|a |an|batch|with|smaller|next)|fall(?:ing|s)? ?back",
        r"|skipp(?:ing|ed)\b|carrying on|continuing|recover(?:ed|ing)|backing off|as expected",
        r"|(?:reducing|halving|lowering|decreasing)\b|caught\b.{0,20}\b(?:oom|out of memory)|handled\b)",
    ))
});
/// What the user might do is not what the program did.
static ADVICE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b(?:try|consider|please|you|may help|recommend\w*|suggest\w*|hint|tips?|by)\b")
});
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:\b|_)(?:step|epoch|iter\w*|loss|accuracy|saved|done|finished|completed?|passed|listening",
        r"|it/s|succe\w+|wrote|written|ok)\b|\d(?:it/s|s/it)\b|\| 200 \|",
    ))
});
static NO_PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    // Weights & Biases sums up a run's losses and steps after a crash too.
    pattern(
        r"^wandb:|fail|\b0%|error[:\]]|\berrors?$|exit|abort|\bnot\b|\[\[|successfully opened|clean.?up|shut",
    )
});

/// Whether a line, in lower case, reports work that was done.
pub fn is_progress(lower: &str) -> bool {
    PROGRESS.is_match(lower) && !NO_PROGRESS.is_match(&lower.replace(" 0 failed", ""))
}

pub fn mark(log: &mut Log) {
    let course = Course::of(log);
    for error in &mut log.errors {
        error.harmless |= course.got_over(error);
    }
    // A retry with less memory, or an exception in a warning, is a failure if no work follows.
    if log.errors.iter().all(|error| error.harmless) {
        for error in &mut log.errors {
            error.harmless &= !course.gave_up(error);
        }
    }
    for exception in &mut log.exceptions {
        let near = |at: u64| (exception.at..=exception.at + SAID_AFTER).contains(&at);
        exception.handled |= match log.errors.iter().find(|e| near(e.at) || near(e.last_at)) {
            Some(error) if error.raised => error.harmless,
            _ => course.outlived(exception),
        };
    }
}

/// The lines on which a program recovers, gets on with its work, and fails.
struct Course {
    recoveries: Vec<u64>,
    /// The lines that are no part of a stack.
    said: Vec<u64>,
    noise: Vec<u64>,
    warnings: Vec<u64>,
    progress: Vec<(u64, Option<u32>)>,
    last_death: u64,
    last_exception: u64,
    last_line: u64,
    found_a_gpu: bool,
}

impl Course {
    fn of(log: &Log) -> Self {
        let is_error =
            |line: &Line| log.errors.iter().any(|e| [e.at, e.last_at].contains(&line.at));
        let said = log
            .lines
            .iter()
            .filter(|line| matches!(line.kind, LineKind::Message | LineKind::Warning));
        let said: Vec<_> = said.map(|line| (line, line.text.to_ascii_lowercase())).collect();
        // Going on without the GPU is no recovery.
        let recoveries = said.iter().filter(|(_, text)| {
            RECOVERY.is_match(text) && !text.contains("cpu") && !ADVICE.is_match(text)
        });
        let progress = said.iter().filter(|(line, text)| is_progress(text) && !is_error(line));
        let noise = log.lines.iter().filter(|line| matches!(line.kind, LineKind::Noise(_)));
        let warnings = log.lines.iter().filter(|line| line.kind == LineKind::Warning);
        Self {
            said: said.iter().map(|(line, _)| line.at).collect(),
            noise: noise.map(|line| line.at).collect(),
            warnings: warnings.map(|line| line.at).collect(),
            recoveries: recoveries.map(|(line, _)| line.at).collect(),
            progress: progress.map(|(line, _)| (line.at, line.rank)).collect(),
            last_death: log.lines.iter().rfind(|line| line.is_death()).map_or(0, |line| line.at),
            last_exception: log.exceptions.iter().rfind(|e| !e.handled).map_or(0, |e| e.at),
            last_line: log.lines.last().map_or(0, |line| line.at),
            found_a_gpu: said
                .iter()
                .any(|(_, text)| text.contains("created") && text.contains("/device:gpu:")),
        }
    }

    fn progress_after(&self, at: u64, rank: Option<u32>) -> usize {
        self.progress
            .iter()
            .filter(|line| line.0 > at && (rank.is_none() || line.1 == rank))
            .count()
    }

    /// Whether the program says that it carries on after line `at`, and then does.
    fn recovered(&self, at: u64, raised: bool) -> bool {
        // An exception's own message may advise a retry, which says nothing of what happened.
        let after = at + u64::from(raised)..=at + SAID_AFTER;
        // A logger says so first, and then prints the traceback's heading and its frames.
        let before = self.said.iter().rev().filter(|&&line| line < at).nth(1);
        let before = before.copied().unwrap_or(0)..at;
        let progress = self.progress_after(at, None);
        let works_on = progress > 0;
        let says_so = |said: &u64| {
            after.contains(said) && *said < self.last_line
                || raised && works_on && before.contains(said)
        };
        self.recoveries.iter().any(says_so)
            && (progress >= WORKED_ON || self.last_death.max(self.last_exception) <= at)
    }

    fn gave_up(&self, error: &LoggedError) -> bool {
        let is_doubtful = match self.noise.contains(&error.at) {
            true => error.text.contains("from device"),
            // A program may log all that its child prints as warnings.
            false => self.warnings.contains(&error.at) && error.text.contains("RuntimeError: "),
        };
        is_doubtful && self.progress_after(error.last_at, None) == 0
    }

    fn got_over(&self, error: &LoggedError) -> bool {
        let name = error.name.as_deref().unwrap_or_default();
        if let Some(number) = name.strip_prefix("Xid ") {
            let xid = number.parse().ok().and_then(codes::xid);
            return xid.is_some_and(|xid| xid.class == XidClass::FollowOn);
        }
        let ends_well = !error.raised && self.last_death.max(self.last_exception) == 0;
        let progress = self.progress_after(error.last_at, None);
        let went_on = match name {
            // cuDNN logs each engine that it rules out.
            _ if error.text.contains("; Reason:") => progress >= 1,
            // A helper process from which the GPU is hidden.
            "cudaErrorNoDevice" => self.found_a_gpu,
            // Programs probe with these. One that exits from a check macro flushes its earlier
            // output afterwards, which only looks like progress.
            _ if name == "cudaErrorMemoryAllocation" || name.contains("STATUS_NOT_SUPPORTED") => {
                progress >= 2 && error.stack.is_empty()
            }
            _ => false,
        };
        ends_well && went_on
            || is_survivable(error.name.as_deref()) && self.recovered(error.last_at, error.raised)
    }

    fn outlived(&self, exception: &Exception) -> bool {
        let needed = match exception.stack.len() {
            0 => 1,
            _ if exception.reached_top() => RAN_AGAIN,
            _ => WORKED_ON,
        };
        self.recovered(exception.at, true)
            || self.last_death < exception.at
                && self.progress_after(exception.at, exception.rank) >= needed
    }
}

#[cfg(test)]
mod tests {
    use crate::evidence::log::read_output;

    const FULL: &str = "RuntimeError: CUDA out of memory.";

    fn harmless(lines: &[&str]) -> bool {
        read_output(lines.join("\n").as_bytes()).errors.iter().all(|error| error.harmless)
    }

    #[test]
    fn a_retry_that_works_is_harmless_and_one_that_fails_again_is_not() {
        assert!(harmless(&[FULL, "retrying with batch 8", "step 1 loss 2.0"]));
        assert!(!harmless(&[FULL, "retrying with batch 8", FULL]));
        assert!(!harmless(&[FULL, "retrying with batch 8", "Aborted (core dumped)"]));
    }

    #[test]
    fn advice_and_a_fallback_long_before_are_no_recovery() {
        assert!(!harmless(&[FULL, "Try reducing the batch size", "bye"]));
        assert!(!harmless(&["falling back to SDPA", "a", "b", FULL, "Epoch 1: 3/90"]));
        assert!(!harmless(&["skipping a file", FULL, "Epoch 1:   0%|   | 0/90"]));
    }

    #[test]
    fn asking_for_less_memory_is_harmless_only_if_work_follows() {
        let refused = "failed to allocate 2.2K (2304 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY";
        assert!(harmless(&[refused, "step 1 loss 2.0"]) && !harmless(&[refused]));
    }

    #[test]
    fn an_exception_in_a_warning_is_harmless_only_if_work_follows() {
        let relayed = "[Warning] backend stderr: RuntimeError: CUDA error: invalid argument";
        assert!(harmless(&[relayed, "step 1 loss 2.0"]) && !harmless(&[relayed]));
    }

    #[test]
    fn no_words_excuse_a_dead_context_or_a_move_to_the_cpu() {
        assert!(!harmless(&["CUDA error: unspecified launch failure", "retrying", "step 1"]));
        assert!(!harmless(&[FULL, "falling back to CPU", "step 1"]));
    }

    #[test]
    fn closing_lines_do_not_show_that_an_exception_was_caught() {
        let caught = |function: &str, after: &str, times| {
            let text = format!("  File \"a.py\", line 1, in {function}\nKeyError: 1\n");
            read_output((text + &after.repeat(times)).as_bytes()).exceptions[0].handled
        };
        assert!(caught("load", "step 1\n", 4) && !caught("load", "wandb: loss 0.2\n", 4));
        assert!(caught("<module>", "step 1\n", 30) && !caught("<module>", "job done\n", 4));
    }

    #[test]
    fn output_that_is_flushed_at_exit_is_not_progress() {
        assert!(!harmless(&["a.cu:9: CUDA: out of memory", "step 1 ok", "step 2 ok"]));
        assert!(harmless(&["probe: CUDA: out of memory", "step 1 ok", "step 2 ok"]));
    }
}
