//! Known issues of particular versions. The table is data, in `data/known.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::search::{Pattern, said_or_run, table};
use crate::evidence::log::Log;
use crate::report::{Cause, Finding, Grade};

const TABLE: &str = include_str!("data/known.toml");

#[derive(Deserialize)]
struct Issue {
    cause: Cause,
    symptom: String,
    versions: String,
    fix: String,
    /// One that needs no root.
    workaround: String,
    sources: Vec<String>,
    error: String,
    when: Vec<String>,
    #[serde(default)]
    unless: Vec<String>,
}

#[derive(Deserialize)]
struct Table<T> {
    issue: Vec<T>,
}

static ISSUES: LazyLock<Table<Issue>> = LazyLock::new(|| table(TABLE));

/// Known issues that fit the log and `extra_facts`: lines of text, such as the error's name, the
/// GPU's name and versions.
pub fn known_issues(log: &Log, extra_facts: &str) -> Vec<Finding> {
    let first =
        super::first::error(log).and_then(|error| error.name.as_deref()).unwrap_or_default();
    let mentioned = |source: &String| {
        let pattern = Pattern::new(source);
        let mut lines = said_or_run(log).map(|line| line.text.as_str()).chain(extra_facts.lines());
        lines.any(|line| pattern.matches(line))
    };
    let fits = |issue: &&Issue| {
        let error = Pattern::new(&issue.error);
        (error.matches(first) || error.matches(extra_facts))
            && issue.when.iter().all(mentioned)
            && !issue.unless.iter().any(mentioned)
    };
    ISSUES.issue.iter().filter(fits).map(Issue::finding).collect()
}

/// One sentence for each known issue that ends in this error.
pub fn ending_in(name: &str) -> impl Iterator<Item = String> {
    let issues = ISSUES.issue.iter().filter(move |issue| Pattern::new(&issue.error).matches(name));
    issues.map(|issue| issue.finding().summary)
}

impl Issue {
    fn finding(&self) -> Finding {
        let source =
            self.sources.first().map(|source| format!("; see {source}")).unwrap_or_default();
        let (summary, next) = (
            format!("known issue: {}", self.symptom),
            format!("{}, or {}", self.fix, self.workaround),
        );
        Finding::new(self.cause, Grade::Suspected, summary, next)
            .because([format!("it affects {}{source}", self.versions)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::log::read_output;

    #[derive(Deserialize)]
    struct Cases {
        example: String,
        near_miss: String,
    }

    #[test]
    fn each_issue_fits_its_example_and_not_its_near_miss() {
        for (issue, cases) in ISSUES.issue.iter().zip(table::<Table<Cases>>(TABLE).issue) {
            assert_eq!(known_issues(&read_output(cases.example.as_bytes()), ""), [issue.finding()]);
            assert_eq!(known_issues(&read_output(cases.near_miss.as_bytes()), ""), []);
        }
    }

    #[test]
    fn facts_from_outside_the_log_count() {
        let log = read_output(b"cuDNN: CUDNN_STATUS_EXECUTION_FAILED");
        assert_eq!(known_issues(&log, ""), []);
        assert_eq!(known_issues(&log, "GeForce RTX 2060\ncuDNN 7.2.1").len(), 1);
    }
}
