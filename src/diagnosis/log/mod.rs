//! Diagnoses a log: the first real error, whether its place can be trusted, and the causes.
//!
//! What an error's name or a message means is data, under `data/`. Rules that compare or compute
//! have a file each.

mod by_code;
mod device_stack;
mod first;
mod hints;
mod known;
mod lookup;
mod memory;
mod messages;
mod notes;
mod origin;
mod outcome;
mod peers;
mod place;
mod platform;
mod products;
mod sanitizer;
mod search;
mod sizes;
mod stop;
mod versions;
mod xid;

pub use known::known_issues;
pub use lookup::look_up;
pub use memory::shortage;
pub use messages::is_echo;
use messages::{Stated, Subject};
use origin::Origin;
pub use peers::own_exception;
use search::Fragments;

use super::asserts;
use super::ranking::Ranking;
use crate::evidence::log::Log;
use crate::report::{Cause, Finding, Outcome, Report};

/// The report on a log.
pub fn diagnose(log: &Log) -> Report {
    let subject = subject(log);
    let stated = messages::stated(&subject);
    let platform = platform::platform(&subject.hosts);
    let mut report = match origin::origin(&subject, &stated) {
        Some(origin) => outcome::after_warning(log, &origin)
            .unwrap_or_else(|| with_origin(&subject, &stated, origin)),
        None => outcome::without_fault(log, platform),
    };
    report.findings.iter_mut().for_each(|finding| platform::fit_steps(finding, platform));
    report.notes.extend(notes::harmless(log, &report));
    report.unseen.clone_from(&log.gaps);
    report
}

fn subject(log: &Log) -> Subject<'_> {
    let fragments = Fragments::of_log(log);
    Subject { log, hosts: platform::hosts(log, &fragments), fragments, error: first::error(log) }
}

fn with_origin(subject: &Subject<'_>, stated: &[Stated<'_>], origin: Origin) -> Report {
    let findings = ranked(subject, stated, &origin);
    let summary = summary(&origin, &findings);
    let notes = [notes::echoes(subject.log, &origin), notes::later_mistake(subject.log, &origin)];
    let is_the_hosts = origin.fault.error.is_none()
        && findings.first().is_some_and(|lead| lead.cause == Cause::HostOutOfMemory);
    if is_the_hosts {
        let message = origin.fault.message.unwrap_or_default();
        let summary =
            format!("the program ended with \"{message}\", and nothing points at the GPU");
        return Report { findings, ..Report::new(Outcome::Failed, summary) };
    }
    let report = Report::new(Outcome::Fault, summary);
    Report {
        fault: Some(origin.fault),
        findings,
        notes: notes.into_iter().flatten().collect(),
        ..report
    }
}

/// Whether a sanitizer's report shows a kernel's bad access.
pub fn shows_bad_access(log: &Log) -> bool {
    sanitizer::origin(log).is_some_and(|origin| origin.fault.error.is_some())
}

/// The usual causes of an error, each with the step that would decide.
pub fn suspects(error_name: &str) -> Vec<Finding> {
    let causes =
        xid::number(error_name).map_or_else(|| by_code::of(error_name).causes.clone(), xid::causes);
    causes.into_iter().map(by_code::suspect).collect()
}

/// The cause, for an error that names its own.
pub fn named_cause(error_name: &str) -> Option<Finding> {
    by_code::of(error_name).settled()
}

/// What the log shows, then the known issues that fit it, then the error's usual causes.
fn ranked(subject: &Subject<'_>, stated: &[Stated<'_>], origin: &Origin) -> Vec<Finding> {
    let name = origin.fault.error.as_deref().unwrap_or_default();
    let mut ranking = Ranking::of(origin.findings.clone());
    let mut suspects = hints::rank(subject, &origin.causes, name, origin.at);
    for suspect in &mut suspects {
        // An entry that fits the log knows more of the cause and its cure than the cause's own file.
        if let Some(one) = stated.iter().find(|one| one.entry.cause == suspect.cause) {
            suspect.summary.clone_from(&one.finding.summary);
            suspect.next.clone_from(&one.finding.next);
        }
        if ranking.is_settled() && suspect.evidence.is_empty() {
            suspect.summary.insert_str(0, "less likely: ");
        }
    }
    ranking.add(suspects);
    for issue in known_issues(subject.log, "").into_iter().rev() {
        ranking.add_known_issue(issue);
    }
    ranking.finish()
}

fn summary(origin: &Origin, findings: &[Finding]) -> String {
    match findings.first().filter(|lead| lead.is_firm()) {
        Some(lead) => lead.summary.clone(),
        None => {
            let what = origin.fault.error.as_deref().unwrap_or("a GPU error");
            format!("the log shows {what}, but does not prove what caused it")
        }
    }
}
