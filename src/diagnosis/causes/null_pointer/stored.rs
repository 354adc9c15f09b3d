//! A null pointer that is no parameter of its own: a field of a structure, or an entry of an array.

use super::{finding, unchecked};
use crate::diagnosis::address::{Class, is_null};
use crate::diagnosis::case::{Case, calls, parameters};
use crate::evidence::run::work::Work;
use crate::evidence::scene::words;
use crate::report::{Finding, Grade};

const LARGEST_STRUCTURE: u64 = 256;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let work = case.wild_access()?.inner();
    if case.bad_address().is_some_and(|address| !is_null(address)) || case.decider().is_some() {
        return None;
    }
    let in_table = case.broken_link().filter(|link| matches!(link.class, Class::Null));
    let Some(evidence) = in_table.map(|link| link.describe()).or_else(|| in_structure(case)) else {
        // With a bad address, the core dump has a surer finding of its own.
        return in_saved_structure(case, work).filter(|_| case.bad_address().is_none());
    };
    // The kernels of libraries and frameworks have many optional pointers.
    let (grade, verb) = match case.bad_address() {
        None if calls::is_packaged(case.view, &work.call) || case.passes_alone() => {
            (Grade::Suspected, "may have followed")
        }
        _ => (Grade::Inferred, "followed"),
    };
    let summary = format!("{} {verb} a null pointer", case.subject());
    Some(finding(case, grade, summary, evidence, unchecked(case, work.call.tick)))
}

/// A zero beside a pointer may as well be a count, or a pointer that is never followed.
fn in_saved_structure(case: &Case<'_>, work: &Work) -> Option<Finding> {
    let (scene, _) = case.saved().filter(|_| parameters::last_good(case.view, work).is_none())?;
    let mut small = case.buffers(work).into_iter().filter(|it| it.room() <= LARGEST_STRUCTURE);
    let evidence = small.find_map(|buffer| {
        let fields = Vec::from_iter(words(buffer.pointer.address, &buffer.saved_in(scene)));
        let is_pointer = |word| scene.allocation_at(word).is_some();
        let at = fields.windows(2).find_map(|pair| match *pair {
            [(_, other), (at, 0)] | [(at, 0), (_, other)] if is_pointer(other) => Some(at),
            _ => None,
        })?;
        Some(format!(
            "byte {at} of the buffer in {} is null, beside a pointer",
            buffer.pointer.name
        ))
    })?;
    let summary = format!("{} may have followed a null field of a structure", case.subject());
    Some(finding(case, Grade::Suspected, summary, evidence, unchecked(case, work.call.tick)))
}

fn in_structure(case: &Case<'_>) -> Option<String> {
    let (view, work) = (case.view, case.only()?.inner());
    let good = parameters::last_good_here(view, work)?;
    let field = parameters::pointers(view, good).into_iter().find(|then| {
        then.inside.is_some()
            && !then.may_be_stale()
            && parameters::word_at(work, then.offset) == Some(0)
            && view.process.ledger.region_at(then.address, good.call.tick).is_some()
    })?;
    Some(format!(
        "{}, at byte {} of the parameters, is null, and was a buffer when this launch last finished",
        field.name, field.offset
    ))
}
