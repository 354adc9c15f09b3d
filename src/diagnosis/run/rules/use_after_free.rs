//! Work, or a call, was given memory that had been freed.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::parameters::{self, Pointer};
use crate::diagnosis::run::running::{ILLEGAL_ADDRESS, Running};
use crate::evidence::calls::Library;
use crate::evidence::run::ledger::Region;
use crate::evidence::run::process::Call;
use crate::render::words::bytes;
use crate::report::{Blame, Cause, Finding, Grade};

/// Larger structures hold arrays that are only partly filled, with old addresses in the rest.
const TIDY_STRUCTURE: usize = 256;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    in_work(case).or_else(|| in_call(case))
}

fn in_work(case: &Case<'_>) -> Option<Finding> {
    let view = case.view;
    let parts = (case.code() == Some(ILLEGAL_ADDRESS)).then(|| case.parts())?;
    let stale = parts.into_iter().flat_map(|part| {
        parameters::pointers(view, part.inner())
            .into_iter()
            .filter_map(move |pointer| Some((judge(case, part, &pointer)?, part, pointer)))
    });
    let ((grade, region, freed), part, pointer) = stale.min_by_key(|((grade, ..), ..)| *grade)?;
    let site = view.work_site(part.inner(), None);
    let user = view.name(part.inner());
    let (summary, next) = match part.node {
        Some(node) => (
            format!(
                "a CUDA graph's {user} node, captured at {}, uses memory that was freed after the capture",
                view.place(&node.call)
            ),
            "keep every buffer that the graph uses alive and write new data into it, or capture the graph again after replacing one",
        ),
        None => (
            format!("{user} was given memory that had been freed"),
            "keep the buffer alive until this work has finished, or pass the one that replaced it",
        ),
    };
    let kernel = site.kernel.map(|kernel| format!(" of {kernel}")).unwrap_or_default();
    let evidence = format!(
        "{}{kernel} is {:#x}, in {}",
        pointer.name,
        pointer.address,
        history(case, region, freed)
    );
    let finding = Finding::new(Cause::UseAfterFree, grade, summary, next)
        .because([evidence])
        .blaming(Blame::Program);
    Some(Finding { culprit: view.culprit("freed", freed), ..finding })
}

fn judge<'a>(
    case: &Case<'a>,
    part: Running<'a>,
    pointer: &Pointer,
) -> Option<(Grade, &'a Region, &'a Call)> {
    let ledger = &case.view.process.ledger;
    // An address that was allocated again does not fault.
    let region = ledger
        .region_at(pointer.address, u64::MAX)
        .filter(|region| region.allocated.tick < part.work.call.tick)?;
    let freed = region.freed.as_ref()?;
    // A free that is ordered after the work, on its own stream, had not happened yet.
    let is_queued = |stream: &crate::evidence::run::work::Stream| {
        stream.unfinished.iter().any(|work| work.call.tick == freed.tick)
    };
    let later = freed.tick > part.work.call.tick;
    if later && (freed.api.ends_with("Async") && part.stream.queued > 0 || is_queued(part.stream)) {
        return None;
    }
    // Nor does a word that the kernel has run with since the free.
    let survived =
        parameters::last_good(case.view, part.inner()).filter(|good| good.call.tick > freed.tick);
    if survived.is_some_and(|good| good.words().contains(&(pointer.offset, pointer.address)))
        && pointer.inside.is_some()
    {
        return None;
    }
    let held_at_capture =
        part.node.is_some_and(|node| (region.allocated.tick..freed.tick).contains(&node.call.tick));
    let grade = match case.dumped().and_then(|fault| fault.address_range()) {
        Some((lowest, highest)) if region.contains(lowest) || region.contains(highest) => {
            Grade::Observed
        }
        Some(_) => return None,
        None if ledger.incomplete || !case.complete => Grade::Suspected,
        None if held_at_capture
            || pointer.inside.is_none_or(|size| size <= TIDY_STRUCTURE && part.node.is_none()) =>
        {
            Grade::Inferred
        }
        None => Grade::Suspected,
    };
    Some((grade, region, freed))
}

/// The driver refuses a copy, fill or free of memory that it no longer knows.
fn in_call(case: &Case<'_>) -> Option<Finding> {
    let failure =
        case.failure().filter(|failure| failure.library == Library::Driver && failure.code == 1)?;
    let is_free = failure.call.api.starts_with("cuMemFree");
    let addresses: Vec<u64> = match &failure.work {
        _ if is_free => failure.arguments.iter().copied().take(1).collect(),
        Some(work) if work.kernel().is_none() => {
            work.words().into_iter().map(|(_, word)| word).collect()
        }
        _ => return None,
    };
    let regions = addresses.into_iter().filter_map(|address| {
        Some((address, case.view.process.ledger.region_at(address, failure.call.tick)?))
    });
    let (address, region, freed) = regions
        .filter_map(|(address, region)| Some((address, region, region.freed.as_ref()?)))
        .find(|(.., freed)| freed.tick < failure.call.tick)?;
    let summary = if is_free {
        "memory was freed twice".into()
    } else {
        format!("{} was given memory that had been freed", failure.call.api)
    };
    let finding = Finding::new(
        Cause::UseAfterFree,
        Grade::Inferred,
        summary,
        "give the buffer one owner, and clear pointers to it when it is freed",
    );
    let finding = finding
        .because([format!("{address:#x} is in {}", history(case, region, freed))])
        .blaming(Blame::Program);
    Some(Finding { culprit: case.view.culprit("freed", freed), ..finding })
}

fn history(case: &Case<'_>, region: &Region, freed: &Call) -> String {
    format!(
        "{} allocated at {} and freed at {}",
        bytes(region.size),
        case.view.place(&region.allocated),
        case.view.place(freed)
    )
}
