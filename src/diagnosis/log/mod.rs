//! Diagnoses a log.

mod asserts;

pub use asserts::assert_finding;

use crate::evidence::log::Log;
use crate::report::{Finding, Outcome, Report};

/// The report on a log.
pub fn diagnose(log: &Log) -> Report {
    let mut report = Report::new(Outcome::Unknown, "only device asserts are diagnosed so far");
    report.findings = findings(log);
    report
}

/// The causes that the text alone shows or implies, most likely first.
pub fn findings(log: &Log) -> Vec<Finding> {
    log.asserts.iter().map(assert_finding).collect()
}

/// The usual causes of an error, each with the step that would decide.
pub fn suspects(_error_name: &str) -> Vec<Finding> {
    Vec::new()
}

/// Known issues that fit the log and `extra_facts`, such as versions and the GPU's name.
pub fn known_issues(_log: &Log, _extra_facts: &str) -> Vec<Finding> {
    Vec::new()
}
