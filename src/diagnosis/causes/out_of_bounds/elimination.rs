//! A kernel that fails alone whatever its buffers hold, and has no bad pointer, works out a bad
//! address by itself.

use crate::diagnosis::address::WRAP;
use crate::diagnosis::case::parameters::{self, Parameter};
use crate::diagnosis::case::{Case, calls};
use crate::diagnosis::dump;
use crate::evidence::dump::Kind;
use crate::evidence::replay::{Change, Ending, MOST_THREADS_DUMPED};
use crate::evidence::run::work::Work;
use crate::evidence::scene::{Bounds, Buffer};
use crate::human::count;
use crate::report::{Cause, Finding, Grade};

pub fn check(case: &Case<'_>, work: &Work) -> Option<Finding> {
    let (scene, launch) = case.saved()?;
    let is_own_doing = case.fails_alone()
        && case.replays_have_decided()
        && case.decider().is_none()
        && !case.replays()?.memory_matters();
    // An offset into a larger buffer may have overflowed, and a variable may hold any pointer.
    let is_simple =
        |it: &&Buffer| it.size < WRAP && matches!(it.bounds, Bounds::Allocation | Bounds::Tensor);
    let dump_says_more = case.dumped().is_some_and(|it| it.kind() != Kind::IllegalAddress)
        || case.bad_address().is_some();
    let reach = scene.reach(launch);
    if !is_own_doing || dump_says_more || reach.is_empty() || !reach.iter().all(is_simple) {
        return None;
    }
    let evidence = first_blocks_pass(case, work).or_else(|| has_plain_pointers(case, work))?;
    let line = case.dumped().and_then(|dumped| dump::site(dumped).location);
    let place = line.map_or("in the kernel".into(), |line| format!("at {}", line.place()));
    let next = format!(
        "check the index {place} against those sizes: its bounds check, its loop's end, and the counts and strides that it is given"
    );
    let summary = format!("{} works out an address outside its buffers", case.subject());
    let finding = Finding::new(Cause::OutOfBounds, Grade::Inferred, summary, next);
    let finding = finding.because([evidence]).because(super::buffers(case));
    Some(Finding { blame: calls::caller(case.view, &work.call), ..finding })
}

/// A pointer that is bad in itself would fail them too.
fn first_blocks_pass(case: &Case<'_>, work: &Work) -> Option<String> {
    let threads = work.kernel()?.threads();
    let dumped = case.replays()?.list.iter().find(|replay| replay.change == Change::Dump)?;
    (threads > MOST_THREADS_DUMPED && dumped.ending == Ending::Passed).then(|| {
        format!(
            "in replays its first blocks pass, and all {} threads fail whatever its buffers hold",
            count(threads)
        )
    })
}

fn has_plain_pointers(case: &Case<'_>, work: &Work) -> Option<String> {
    let scene = case.scene()?;
    let is_plain = |parameter: &Parameter| {
        let is_given = parameter.value.is_some_and(|it| scene.allocation_at(it).is_some());
        parameter.is_arithmetic() && (parameter.is_pointer() == Some(false) || is_given)
    };
    let all = parameters::of(case.view, work);
    (case.replays()?.has_no_variables && !all.is_empty() && all.iter().all(is_plain)).then(|| {
        "each of its pointers leads into a live buffer of numbers, and in replays it fails whatever those hold".into()
    })
}
