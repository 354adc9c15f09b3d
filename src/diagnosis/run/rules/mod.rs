//! One rule a file. docs/causes.md has a section for each.

mod arch_mismatch;
mod bad_parameter;
mod device_assert;
mod foreign_memory;
mod fork_after_init;
mod graph_capture;
mod hang;
mod host_pointer;
pub mod integer_overflow;
mod invalid_launch;
mod memory_leak;
mod misaligned_access;
mod null_pointer;
mod other_gpu;
mod out_of_bounds;
mod out_of_memory;
mod stream_race;
mod teardown_order;
mod unsupported_shape;
pub mod use_after_free;
mod workspace_too_small;

use super::incident::{Case, What};
use super::running::LAUNCH_FAILURE;
use super::tie::Tie;
use super::{advice, remarks};
use crate::diagnosis;
use crate::diagnosis::own_code::OwnCode;
use crate::evidence::run::Run;
use crate::report::{Cause, Finding, Grade};

const MOST_FINDINGS: usize = 4;

/// A cause comes before the symptom that it would explain.
const RULES: &[fn(&Case<'_>) -> Option<Finding>] = &[
    hang::check,
    fork_after_init::check,
    teardown_order::check,
    graph_capture::check,
    stream_race::check,
    device_assert::check,
    use_after_free::check,
    null_pointer::check,
    host_pointer::check,
    other_gpu::check,
    integer_overflow::check,
    out_of_bounds::check,
    misaligned_access::check,
    arch_mismatch::check,
    invalid_launch::check,
    foreign_memory::check,
    memory_leak::check,
    out_of_memory::check,
    workspace_too_small::check,
    unsupported_shape::check,
];

/// Most likely first: what the recording shows, then the dump, the machine and the output, then
/// the error's usual suspects.
pub fn findings(case: &Case<'_>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = RULES.iter().filter_map(|rule| rule(case)).collect();
    let is_firm = |finding: &Finding| finding.grade != Grade::Suspected;
    // These two say less than any rule above.
    if !findings.iter().any(is_firm) {
        findings.extend(bad_parameter::check(case));
        findings
            .extend(case.dumped().into_iter().flat_map(diagnosis::dump::findings).filter(is_firm));
    }
    // A cause is no surer than the tie between the call and the program's failure.
    if matches!(case.what, What::Call(_, Tie::Last | Tie::Refused)) {
        findings.iter_mut().for_each(|finding| finding.grade = finding.grade.max(Grade::Inferred));
    }
    let hardware =
        diagnosis::gpu::during_run(&case.run.gpus, &remarks::bus_ids(case.run), Some(case.ms));
    // Bad hardware makes every other sign doubtful, unless the kernel itself said what was wrong.
    let comes_first = case.assert().is_none() && matches!(case.what, What::Fatal(_));
    if comes_first && hardware.iter().any(is_firm) {
        findings.iter_mut().for_each(|finding| finding.grade = Grade::Suspected);
    }
    let at = if comes_first { 0 } else { findings.len() };
    findings.splice(at..at, hardware);

    let settled = findings.iter().any(is_firm);
    let usual = case.error.as_deref().map(diagnosis::log::suspects).unwrap_or_default();
    let said = &case.said.findings;
    let same_error = case.sanitized().is_some()
        || case.said.fault.as_ref().is_some_and(|fault| {
            fault.error.as_deref().is_none_or(|error| crate::codes::family(error) == case.family())
        });
    let said: Vec<Finding> = said
        .iter()
        .filter(|_| same_error && !matches!(case.what, What::Crash(_) | What::Hang(_)))
        .cloned()
        .collect();
    if !settled {
        let (firm, open): (Vec<_>, Vec<_>) = said.into_iter().partition(is_firm);
        findings.extend(environment(case, &firm, &usual[..usual.len().min(MOST_FINDINGS)]));
        findings.extend(firm.into_iter().map(|finding| advice::for_a_run(case, finding)));
        if !findings.iter().any(is_firm) {
            findings.extend(named_by_error(case));
        }
        if !findings.iter().any(is_firm) {
            let mut suspects: Vec<Finding> = open
                .into_iter()
                .chain(usual)
                .filter(|suspect| !is_ruled_out(case, suspect.cause))
                .map(|suspect| match suspect.cause {
                    Cause::OutOfBounds => suspect.because(out_of_bounds::buffers(case)),
                    _ => suspect,
                })
                .map(|suspect| advice::for_a_run(case, suspect))
                .collect();
            suspects.sort_by_key(|suspect| standing(case, suspect.cause));
            findings.extend(suspects);
        }
    }
    for issue in known_issues(case) {
        match findings.iter().position(|finding| finding.cause == issue.cause) {
            Some(at) if is_firm(&findings[at]) => {
                findings[at].evidence.push(format!("{}; if so: {}", issue.summary, issue.next))
            }
            _ => findings.insert(0, issue),
        }
    }
    findings.sort_by_key(|finding| !is_firm(finding));
    let mut seen = std::collections::HashSet::new();
    findings.retain(|finding| seen.insert(finding.cause));
    findings.truncate(MOST_FINDINGS);
    findings
}

/// For `--leaks`, in a run that ended well.
pub fn leaks_at_exit(run: &Run, own: &OwnCode) -> Vec<Finding> {
    let mut findings = memory_leak::at_exit(run, own);
    findings.extend(foreign_memory::at_exit(run));
    findings.retain(|_| run.manifest.settings.leaks);
    findings.truncate(MOST_FINDINGS);
    findings
}

/// Some errors name their own cause, whether or not the program prints them.
fn named_by_error(case: &Case<'_>) -> Option<Finding> {
    let error = case.error.as_deref()?;
    let finding = diagnosis::log::named_cause(error)?;
    let who = case.failure().map_or("the GPU", |failure| &failure.call.api);
    Some(advice::for_a_run(case, finding.because([format!("{who} gave {error}")])))
}

/// Problems with the loaded libraries. They explain a failure only if it is of a kind that they cause.
fn environment(case: &Case<'_>, said: &[Finding], usual: &[Finding]) -> Vec<Finding> {
    let (Some(loaded), What::Call(..) | What::Logged | What::Crash(_)) =
        (&case.run.manifest.environment, &case.what)
    else {
        return Vec::new();
    };
    let weigh = |problem: Finding| {
        let same = |other: &&Finding| other.cause == problem.cause;
        match (said.iter().find(same), usual.iter().find(same).filter(|_| said.is_empty())) {
            (Some(said), _) => problem.because(said.evidence.iter().take(1).cloned()),
            (None, Some(_)) => Finding { grade: problem.grade.max(Grade::Inferred), ..problem },
            (None, None) => Finding { grade: Grade::Suspected, ..problem },
        }
    };
    let relevant = |problem: &Finding| {
        !matches!(case.what, What::Crash(_))
            || problem.cause == Cause::LibraryMismatch && bad_parameter::crashed_in(case).is_some()
    };
    diagnosis::environment::of_run(loaded).into_iter().filter(relevant).map(weigh).collect()
}

/// A recording knows the versions and the card, which a log seldom names.
fn known_issues(case: &Case<'_>) -> Vec<Finding> {
    let process = case.view.process;
    let loaded = case.run.manifest.environment.iter();
    let software = loaded.flat_map(|loaded| {
        loaded
            .frameworks
            .iter()
            .map(ToString::to_string)
            .chain(loaded.libraries.iter().map(|pick| pick.library.to_string()))
    });
    let cards = process.devices.values().map(|device| device.name.clone());
    let call = case.failure().map(|failure| failure.call.api.to_string());
    let facts: Vec<String> = software
        .chain(cards)
        .chain(call)
        .chain(case.error.clone())
        .chain(case.run.manifest.command.first().cloned())
        .collect();
    diagnosis::log::known_issues(case.log, &facts.join("\n"))
}

/// Usual suspects that this recording clears.
fn is_ruled_out(case: &Case<'_>, cause: Cause) -> bool {
    let process = case.view.process;
    let Some(failure) = case.failure() else {
        return cause == Cause::StreamRace
            && matches!(case.what, What::Fatal(_))
            && case.complete
            && process.streams_used < 2;
    };
    match cause {
        // The driver still answered after the call, so no kernel had faulted.
        Cause::OutOfBounds | Cause::IndexOutOfRange | Cause::StreamRace => {
            failure.free_memory.is_some()
        }
        Cause::OutOfMemory | Cause::MemoryLeak | Cause::DeviceContention => {
            failure.free_memory.is_some_and(|free| free > out_of_memory::PLENTY)
        }
        Cause::ForkAfterInit => !process.forked_after_init,
        _ => false,
    }
}

/// What a recording adds to the order of suspects that a bare error has.
fn standing(case: &Case<'_>, cause: Cause) -> i32 {
    let watched = case.run.gpus.unavailable.is_none() && case.run.gpus.xids_unwatched.is_empty();
    match cause {
        // Current GPUs have other names for bad addresses, which leaves a trap.
        Cause::DeviceAssert if case.code() == Some(LAUNCH_FAILURE) => -1,
        Cause::Hardware if watched => 1,
        _ => 0,
    }
}
