//! What else is in the log: echoes of the first error, and things that look bad but are not.

use super::Origin;
use super::outcome::is_the_hosts;
use super::search::{Pattern, quote, shorten, without_logger};
use crate::evidence::log::{LineKind, Log};
use crate::human::counted;
use crate::report::{Cause, Report};

const HARMLESS_SHOWN: usize = 4;
const ECHOES_NAMED: usize = 4;

/// The other errors, which came after the first or from it.
pub fn echoes(log: &Log, origin: &Origin) -> Option<String> {
    let real = || log.errors.iter().filter(|error| !error.harmless);
    let mut others: Vec<&str> = Vec::new();
    for name in real().filter_map(|error| error.name.as_deref()) {
        if Some(name) != origin.fault.error.as_deref() && !others.contains(&name) {
            others.push(name);
        }
    }
    others.truncate(ECHOES_NAMED);
    let ranks =
        real().map(|error| error.rank).chain(log.exceptions.iter().map(|e| e.rank)).flatten();
    let mut ranks: Vec<u32> =
        ranks.filter(|&rank| origin.fault.rank.is_some_and(|own| own != rank)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    let parts = [
        (!others.is_empty()).then(|| others.join(", ")),
        (!ranks.is_empty())
            .then(|| format!("errors on {}", counted(ranks.len() as u64, "other rank"))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| {
        format!(
            "the log also has {}, which can follow from the first error; fix that one first",
            parts.join(" and ")
        )
    })
}

/// A plain mistake that a program ended in, after it had got past the first error.
pub fn later_mistake(log: &Log, origin: &Origin) -> Option<String> {
    let last = log.exception.as_ref().filter(|last| last.at > origin.at && !last.handled)?;
    let is_cited = origin.findings.iter().any(|finding| finding.cause == Cause::PeerFailure);
    (is_the_hosts(last) && !is_cited).then(|| {
        let line = quote(log, last.at, &last.text);
        format!("a later exception does not name the GPU, and may need a fix of its own ({line})")
    })
}

/// One note for each kind of message that does no harm.
pub fn harmless(log: &Log, report: &Report) -> Vec<String> {
    // A refused allocation that was survived at the time is no comfort once memory has run out.
    let ran_out = report.findings.first().is_some_and(|lead| {
        matches!(lead.cause, Cause::OutOfMemory | Cause::MemoryLeak | Cause::DeviceContention)
    });
    let about_memory = Pattern::new("out.?of.?memory|allocat");
    let alarming = Pattern::new("error|fail|unable|could not|cannot|can.t|warn|out of");
    let mut seen = Vec::new();
    let mut notes = Vec::new();
    for line in &log.lines {
        let error = log.errors.iter().find(|error| error.at == line.at && error.harmless);
        let why = match (line.kind, error) {
            (LineKind::Noise(_), _) | (_, Some(_))
                if ran_out && about_memory.matches(&line.text) =>
            {
                continue;
            }
            (LineKind::Noise(why), _) if alarming.matches(&line.text) => why,
            (LineKind::Warning, Some(_)) => "it is only a warning",
            (LineKind::Message, Some(error)) if error.text.contains("Xid") => {
                "it only records a clean-up"
            }
            (LineKind::Message, Some(_)) => "the program went on after it",
            _ => continue,
        };
        if !seen.contains(&why) && seen.len() < HARMLESS_SHOWN {
            seen.push(why);
            let what = error.and_then(|error| error.name.clone()).unwrap_or_else(|| {
                let words: Vec<&str> = without_logger(&line.text).split(' ').take(7).collect();
                format!("\"{}…\"", shorten(&words.join(" ")))
            });
            notes.push(format!("{what} on {} is harmless: {why}", log.place(line.at)));
        }
    }
    notes
}
