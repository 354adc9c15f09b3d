//! Small C programs written inside the tests, and the verdicts that tests ask for.
//!
//! A line that a verdict names is marked with a comment, such as `// culprit`.

use std::path::PathBuf;

use crate::support::Driver;
use crate::support::run::{Job, Run};

pub const MODES: [&str; 3] = ["record", "stream-sync", "sync"];
const FAULTED: i32 = 3;

/// The text is the body of `SCENE` (see scene.h), unless it has that or a `main` of its own.
pub fn build(driver: &Driver, text: &str, flags: &[&str]) -> PathBuf {
    let whole = text.contains("SCENE") || text.contains("main(");
    let text = if whole { text.to_owned() } else { format!("SCENE {{\n{text}\n}}") };
    driver.compile_text("scene", &format!("{}{text}\n", include_str!("scene.h")), flags)
}

pub fn job_in(mode: &str, text: &str) -> Job {
    let driver = Driver::current();
    driver.gpudiag(&["--mode", mode], build(&driver, text, &[]), &[])
}

pub fn job(text: &str) -> Job {
    job_in("record", text)
}

pub fn run(text: &str) -> Run {
    job(text).finish()
}

/// Runs with breadcrumbs from a side stream, and then with each in its work's own stream.
pub fn run_both_ways(text: &str) -> [Run; 2] {
    ["8", "2"].map(|queues| job(text).env("CUDA_DEVICE_MAX_CONNECTIONS", queues).finish())
}

impl Run {
    #[track_caller]
    pub fn assert_clean(&self, launches: u64) {
        assert!(self.status.success() && !self.stderr.contains("fake libcuda"), "{self}");
        self.assert_is("/outcome", "clean");
        self.assert_is("/launches", launches);
    }

    #[track_caller]
    pub fn assert_faulted(&self) {
        assert_eq!(self.status.code(), Some(FAULTED), "{self}");
        self.assert_is("/outcome", "fault");
    }

    /// The line marked `culprit` is blamed, and no other.
    #[track_caller]
    pub fn assert_exact(&self) {
        self.assert_faulted();
        self.assert_is("/fault/certainty", "exact");
        self.assert_on_line("/fault/location", "// culprit");
    }

    /// The candidates are the lines with these marks, in order.
    #[track_caller]
    pub fn assert_narrowed(&self, marks: &[&str]) {
        self.assert_faulted();
        self.assert_is("/fault/certainty", "narrowed");
        assert_eq!(self.candidate_marks(), marks, "{self}");
    }

    #[track_caller]
    pub fn assert_nothing_blamed(&self) {
        self.assert_faulted();
        self.assert_is("/fault/certainty", "unknown");
        assert!(self.at("/fault/location").is_null(), "{self}");
    }

    /// The line marked `culprit` is blamed, or is a candidate.
    #[track_caller]
    pub fn assert_culprit_suspected(&self) {
        if self.at("/fault/certainty") == "exact" {
            return self.assert_exact();
        }
        self.assert_faulted();
        assert!(self.candidate_marks().iter().any(|mark| mark == "culprit"), "{self}");
    }

    fn candidate_marks(&self) -> Vec<String> {
        let candidates = self.at("/fault/candidates").as_array().into_iter().flatten();
        let lines = candidates.map(|site| self.line_of(&site["location"]).unwrap_or_default());
        lines.map(|line| line.rsplit("// ").next().unwrap_or_default().to_owned()).collect()
    }
}
