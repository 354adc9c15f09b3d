//! Messages that tell their own cause. They are data, in the tables that `products.rs` lists, and
//! docs/log-rules.md describes an entry.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::outcome::works_on_after;
use super::platform::Host;
use super::products::TABLES;
use super::search::{Fragments, Pattern, quote, said, said_or_run, table};
use crate::diagnosis::advice::Advice;
use crate::evidence::log::{Line, LineKind, Log, LoggedError};
use crate::report::{Blame, Cause, Finding, Grade};

/// About as many lines as the stacks of one report take.
const NEAR: u64 = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub cause: Cause,
    /// "inferred" unless given.
    grade: Option<Grade>,
    /// Without it, the entry is about the line of the first error.
    pattern: Option<Pattern>,
    /// The line must not match this.
    unless: Option<Pattern>,
    /// Some line must match this, and none that.
    with: Option<Pattern>,
    not_with: Option<Pattern>,
    /// A line close by must match this. In a long log, some line matches almost any word.
    near: Option<Pattern>,
    /// The first error's name must match this. Without it, the message is a failure in itself.
    error: Option<Pattern>,
    on: Option<Host>,
    /// It counts even in a warning.
    #[serde(default)]
    warns: bool,
    /// It is no failure if the program works on after it.
    #[serde(default)]
    survivable: bool,
    /// Another process's failure would print it too.
    #[serde(default)]
    pub echo: bool,
    /// It can explain a kernel's fault. Most messages can only follow from one.
    #[serde(default)]
    pub even_after_fault: bool,
    /// Anything else in the log says more. Beside that, it only words its cause as a suspect.
    #[serde(default)]
    pub last_resort: bool,
    summary: String,
    next: Advice,
    #[serde(default)]
    next_on: BTreeMap<Host, Advice>,
    blame: Option<Blame>,
    /// Other causes of the same message.
    #[serde(default)]
    pub rivals: Vec<Cause>,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for people and the tests"))]
    source: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for people and the tests"))]
    example: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for people and the tests"))]
    near_miss: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    message: Vec<Entry>,
}

static ENTRIES: LazyLock<Vec<Entry>> =
    LazyLock::new(|| TABLES.iter().flat_map(|(_, text)| table::<Table>(text).message).collect());

/// A log, with what the entries' conditions ask about it.
pub struct Subject<'a> {
    pub log: &'a Log,
    pub fragments: Fragments,
    pub hosts: Vec<Host>,
    pub error: Option<&'a LoggedError>,
}

/// An entry that applies, and the line that it applies to.
pub struct Stated<'a> {
    pub entry: &'static Entry,
    pub line: &'a Line,
    pub finding: Finding,
    /// A closer entry fits the same line.
    pub is_outdone: bool,
}

/// The entries that apply, best first.
pub fn stated<'a>(subject: &Subject<'a>) -> Vec<Stated<'a>> {
    if subject.log.lines.is_empty() {
        return Vec::new();
    }
    let mut all: Vec<_> = ENTRIES.iter().filter_map(|entry| entry.apply(subject)).collect();
    all.sort_by_key(|one| {
        (one.line.at, one.entry.last_resort, Reverse(one.entry.conditions()), one.finding.grade)
    });
    for on_one_line in all.chunk_by_mut(|a, b| a.line.at == b.line.at) {
        for one in &mut on_one_line[1..] {
            (one.is_outdone, one.finding.grade) = (true, Grade::Suspected);
        }
    }
    all.sort_by_key(|one| {
        let Entry { last_resort, echo, .. } = one.entry;
        (
            one.is_outdone,
            *last_resort,
            !one.finding.is_firm(),
            *echo,
            !one.entry.is_about_an_error(),
        )
    });
    all
}

/// Whether a text only says that another process failed or was late.
pub fn is_echo(text: &str) -> bool {
    let fragments = Fragments::of([text]);
    let mut echoes = ENTRIES.iter().filter(|entry| entry.echo).flat_map(|entry| &entry.pattern);
    echoes.any(|echo| fragments.may_match(echo) && echo.matches(text))
}

impl Entry {
    pub fn is_about_an_error(&self) -> bool {
        self.error.is_some()
    }

    fn conditions(&self) -> usize {
        [&self.pattern, &self.error, &self.with, &self.near].into_iter().flatten().count()
            + usize::from(self.on.is_some())
    }

    fn apply<'a>(&'static self, subject: &Subject<'a>) -> Option<Stated<'a>> {
        let Subject { log, fragments, hosts, error } = subject;
        let mut needed = [&self.pattern, &self.with, &self.near].into_iter().flatten();
        if !needed.all(|pattern| fragments.may_match(pattern))
            || self.on.is_some_and(|host| !hosts.contains(&host))
        {
            return None;
        }
        if let Some(pattern) = &self.error {
            let name = error.as_ref()?.name.as_deref()?;
            if !Fragments::of([name]).may_match(pattern) || !pattern.matches(name) {
                return None;
            }
        }
        let is_about = |line: &Line| match &self.pattern {
            Some(pattern) => pattern.matches(&line.text) && !self.is_shrugged_off(log, line),
            None => error.is_some_and(|error| error.at == line.at),
        };
        let is_excepted = |line: &Line| self.unless.as_ref().is_some_and(|u| u.matches(&line.text));
        let has_company = |line: &Line| {
            let mut close = said_or_run(log).filter(|other| other.at.abs_diff(line.at) <= NEAR);
            self.near.as_ref().is_none_or(|near| close.any(|other| near.matches(&other.text)))
        };
        let line =
            said(log).find(|line| is_about(line) && !is_excepted(line) && has_company(line))?;
        let anywhere = |pattern: &Pattern| {
            fragments.may_match(pattern) && said_or_run(log).any(|line| pattern.matches(&line.text))
        };
        if !self.with.as_ref().is_none_or(anywhere) || self.not_with.as_ref().is_some_and(anywhere)
        {
            return None;
        }
        let fill = |text: &str| match &self.pattern {
            Some(pattern) => pattern.fill(text, &line.text),
            None => text.to_owned(),
        };
        let next = hosts.iter().find_map(|host| self.next_on.get(host)).unwrap_or(&self.next);
        let grade = self.grade.unwrap_or(Grade::Inferred);
        let finding = Finding::new(self.cause, grade, fill(&self.summary), next.steps(&fill))
            .because([quote(log, line.at, &line.text)]);
        let finding = Finding { blame: self.blame, ..finding };
        Some(Stated { entry: self, line, finding, is_outdone: false })
    }

    fn is_shrugged_off(&self, log: &Log, line: &Line) -> bool {
        let is_its = |error: &LoggedError| [error.at, error.last_at].contains(&line.at);
        !self.warns
            && (line.kind == LineKind::Warning
                || log.errors.iter().any(|error| error.harmless && is_its(error))
                || log.exceptions.iter().any(|raised| raised.at == line.at && raised.handled)
                || self.survivable && works_on_after(log, line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::log::{diagnose, subject};
    use crate::evidence::log::read_output;

    impl Entry {
        /// What is wrong with it, when its two texts go through the whole reader.
        fn flaw(&'static self) -> Option<String> {
            let patterns =
                [&self.pattern, &self.unless, &self.with, &self.not_with, &self.near, &self.error];
            if patterns.into_iter().flatten().any(|pattern| pattern.matches("")) {
                return Some("a pattern matches any line".into());
            }
            if self.source.is_empty() {
                return Some("it has no source".into());
            }
            if self.apply(&subject(&read_output(self.near_miss.as_bytes()))).is_some() {
                return Some(format!("it applies to its near miss, {:?}", self.near_miss));
            }
            let log = read_output(self.example.as_bytes());
            let Some(Stated { finding: own, .. }) = self.apply(&subject(&log)) else {
                return Some("it does not apply".into());
            };
            let findings = diagnose(&log).findings;
            let is_wording = self.last_resort && self.is_about_an_error();
            let mut leading = findings.iter().take(if is_wording { 4 } else { 1 });
            let shows = leading.any(|f| f.cause == own.cause && f.summary.ends_with(&own.summary));
            let lead = findings.first().map(|lead| (lead.cause, &lead.summary));
            (!shows).then(|| format!("the report leads with {lead:?}"))
        }
    }

    #[test]
    fn a_word_far_from_the_message_does_not_explain_it() {
        let causes = |gap| {
            let text = format!("dist.barrier()\n{}KeyboardInterrupt", "loading\n".repeat(gap));
            diagnose(&read_output(text.as_bytes())).findings.len()
        };
        assert!(causes(5) > 0 && causes(500) == 0);
    }

    #[test]
    fn each_entry_leads_for_its_example_and_ignores_its_near_miss() {
        let flaw = |entry: &'static Entry| Some(format!("{:?}: {}", entry.example, entry.flaw()?));
        let flaws: Vec<String> = ENTRIES.iter().filter_map(flaw).collect();
        assert!(flaws.is_empty(), "{}", flaws.join("\n\n"));
    }
}
