//! Known issues of particular versions. The table is data, in `data/known.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::search::{Pattern, said_or_run, table};
use super::versions::Software;
use crate::evidence::environment::Version;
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
    since: BTreeMap<Software, Version>,
    #[serde(default)]
    before: BTreeMap<Software, Version>,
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
    let lines = || said_or_run(log).map(|line| line.text.as_str()).chain(extra_facts.lines());
    let mentioned = |source: &String| {
        let pattern = Pattern::new(source);
        lines().any(|line| pattern.matches(line))
    };
    // What a run had loaded outranks what its output says.
    let versions = |software: Software| match software.versions(extra_facts.lines()) {
        loaded if loaded.is_empty() => software.versions(lines()),
        loaded => loaded,
    };
    let fits = |issue: &&Issue| {
        let error = Pattern::new(&issue.error);
        (error.matches(first) || error.matches(extra_facts))
            && issue.when.iter().all(mentioned)
            && issue.since.keys().chain(issue.before.keys()).all(|&software| {
                let named = versions(software);
                named.is_empty() || named.iter().any(|version| issue.can_affect(software, version))
            })
    };
    ISSUES.issue.iter().filter(fits).map(Issue::finding).collect()
}

/// One sentence for each known issue that ends in this error.
pub fn ending_in(name: &str) -> impl Iterator<Item = String> {
    let issues = ISSUES.issue.iter().filter(move |issue| Pattern::new(&issue.error).matches(name));
    issues.map(|issue| issue.finding().summary)
}

impl Issue {
    /// A version that is known only in part, such as cuDNN 7, may be on either side of 7.4.
    fn can_affect(&self, software: Software, version: &Version) -> bool {
        let is_fixed = |bound: &Version| {
            let order = version.compare(bound);
            order.is_gt() || order.is_eq() && version.parts().count() >= bound.parts().count()
        };
        self.since.get(&software).is_none_or(|first| version.compare(first).is_ge())
            && !self.before.get(&software).is_some_and(is_fixed)
    }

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
    fn versions_rule_an_issue_out() {
        let fits = |path: &str, facts: &str| {
            let text = format!(
                "  File \"{path}/torch/f.py\", line 6, in batch_norm\nRuntimeError: CUDNN_STATUS_NOT_SUPPORTED."
            );
            !known_issues(&read_output(text.as_bytes()), facts).is_empty()
        };
        assert!(fits("/lib/python3.5", "") && fits("", "PyTorch 1.3.1\ncuDNN 7.x"));
        assert!(!fits("", "PyTorch 2.11.0+cu130") && !fits("", "PyTorch 1.5.0"));
        assert!(!fits("/lib/python3.12", "") && !fits("", "cuDNN 9.19.0"));
        assert!(!fits("/torch-0.2.0", "PyTorch 2.11.0"));
    }

    #[test]
    fn facts_from_outside_the_log_count() {
        let log = read_output(b"cuDNN: CUDNN_STATUS_EXECUTION_FAILED");
        assert_eq!(known_issues(&log, ""), []);
        assert_eq!(known_issues(&log, "GeForce RTX 2060\ncuDNN 7.2.1").len(), 1);
    }
}
