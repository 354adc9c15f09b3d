//! A kernel, a call or the host was given a null pointer.

mod replayed;
mod stored;

pub use replayed::zero_fields;

use super::Traits;
use super::host_pointer::crash_address;
use crate::diagnosis::address::is_null;
use crate::diagnosis::case::Case;
use crate::diagnosis::case::calls::{self, INVALID_VALUE};
use crate::diagnosis::case::parameters::{self, Parameter};
use crate::diagnosis::case::{library_call, view};
use crate::evidence::calls::Library;
use crate::evidence::replay::Decider;
use crate::evidence::run::process::Failure;
use crate::evidence::run::work::Work;
use crate::report::{Blame, Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "a null pointer was passed, as after an allocation whose failure went unchecked",
    to_decide: &[(StepKind::Manual, "`compute-sanitizer CMD` shows the bad address")],
    explains: &[
        ("cudaErrorIllegalAddress", 7),
        ("cudaErrorLaunchFailure", 9),
        ("cudaErrorInvalidPc", 3),
        ("cudaErrorInvalidValue", 5),
        ("CUDNN_STATUS_BAD_PARAM", 5),
        ("CUDNN_STATUS_BAD_PARAM_NULL_POINTER", 1),
    ],
    blame: Some(Blame::Program),
    rule: check,
    ..Traits::DEFAULT
};

const PASSES: &str =
    "replayed alone, the kernel fails again, and passes once that points to a buffer";

fn check(case: &Case<'_>) -> Option<Finding> {
    let found =
        [replayed::check, in_kernel, stored::check, in_call, on_host].map(|rule| rule(case));
    found.into_iter().flatten().min_by_key(|finding| finding.grade)
}

fn in_kernel(case: &Case<'_>) -> Option<Finding> {
    let view = case.view;
    let dumped = case.bad_address();
    if !case.is_wild_access() || dumped.is_some_and(|address| !is_null(address)) {
        return None;
    }
    let proven = match case.decider() {
        Some(Decider::NullPointer { offset }) => Some(offset as usize),
        _ => None,
    };
    let parts = case.parts();
    let is_alone = case.complete && parts.len() == 1;
    let nulls = parts.iter().flat_map(|part| {
        let (work, all) = (part.inner(), parameters::of(view, part.inner()));
        let judged = all
            .iter()
            .filter(|parameter| proven.is_none_or(|offset| offset == parameter.offset))
            .filter_map(|parameter| judge(case, work, parameter, &all, is_alone));
        judged.map(|(grade, evidence)| (grade, evidence, work)).collect::<Vec<_>>()
    });
    let (grade, evidence, work) = nulls.min_by_key(|&(grade, ..)| grade)?;
    let grade = match (dumped.is_some() || proven.is_some(), grade) {
        (false, grade) => grade,
        (true, Grade::Suspected) => Grade::Inferred,
        (true, _) => Grade::Observed,
    };
    let verb = if grade == Grade::Suspected { "may have followed" } else { "was given" };
    let summary = format!("{} {verb} a null pointer", view.name(work));
    let found = finding(case, grade, summary, evidence, unchecked(case, work.call.tick));
    Some(found.because(proven.map(|_| PASSES.to_owned())))
}

/// The byte offsets of the parameters that may be null by mistake, in this launch of the scene.
pub fn suspected(case: &Case<'_>, launch: usize) -> Vec<u32> {
    let Some(work) = case.launch_at(launch) else { return Vec::new() };
    let all = parameters::of(case.view, work);
    let nulls = all.iter().filter(|parameter| judge(case, work, parameter, &all, true).is_some());
    nulls.map(|parameter| parameter.offset as u32).collect()
}

/// Kernels take optional pointers, so a null one needs some other sign that it was not meant.
fn judge(
    case: &Case<'_>,
    work: &Work,
    parameter: &Parameter,
    all: &[Parameter],
    is_alone: bool,
) -> Option<(Grade, String)> {
    let view = case.view;
    let value = parameter.value.filter(|&value| parameter.size == 8 && is_null(value))?;
    let word = |good: Option<&Work>| parameters::word_at(good?, parameter.offset);
    if parameter.is_pointer() == Some(false)
        || word(parameters::last_good(view, work)) == Some(value)
    {
        return None;
    }
    let was_buffer = word(parameters::last_good_here(view, work))
        .is_some_and(|address| view.process.ledger.region_at(address, work.call.tick).is_some());
    let after_failure = unchecked(case, work.call.tick).is_some();
    let declared = parameter.declared.as_deref();
    if declared.is_none() && (value != 0 || !was_buffer && !after_failure) {
        return None;
    }
    // Optional pointers are mostly inputs, such as a bias or a mask.
    let is_needed = declared.is_some_and(|declared| !parameters::points_to_const(declared))
        || all.iter().filter(|other| other.is_pointer() != Some(false)).count() == 1;
    let telling = was_buffer || value != 0 || is_alone && (after_failure || is_needed);
    let grade = match telling && case.complete && !calls::is_packaged(view, &work.call) {
        true => Grade::Inferred,
        false if is_alone || telling => Grade::Suspected,
        false => return None,
    };
    let state =
        if value == 0 { "null".into() } else { format!("{value:#x}, a small offset from null") };
    let before = if was_buffer { ", and was a buffer when this launch last finished" } else { "" };
    Some((grade, format!("{} is {state}{before}", parameter.name())))
}

fn in_call(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure()?;
    let evidence = match failure.library {
        Library::Driver if failure.code != INVALID_VALUE => return None,
        Library::Driver => {
            let sides = calls::gpu_sides(failure.work.as_ref()?);
            let (name, address) = sides.into_iter().find(|&(_, address)| is_null(address))?;
            format!("{name} is {address:#x}")
        }
        _ => {
            let error = case.error.as_deref().filter(|error| error.ends_with("NULL_POINTER"))?;
            library_call::reasons(failure)
                .into_iter()
                .next()
                .unwrap_or(format!("it returned {error}"))
        }
    };
    let summary = format!("{} was given a null pointer", failure.call.api);
    Some(finding(case, Grade::Inferred, summary, evidence, unchecked(case, failure.call.tick)))
}

/// Most crashes on a null pointer have nothing to do with CUDA.
fn on_host(case: &Case<'_>) -> Option<Finding> {
    let address = crash_address(case).filter(|&address| is_null(address))?;
    let for_the_host =
        |failure: &&Failure| ["Host", "Managed"].iter().any(|word| failure.call.api.contains(word));
    let failed = unchecked(case, u64::MAX).filter(for_the_host)?;
    let summary = "host code used the null pointer that a failed allocation had left".into();
    Some(finding(
        case,
        Grade::Inferred,
        summary,
        format!("the bad address is {address:#x}"),
        Some(failed),
    ))
}

/// The last allocation before a tick whose failure the program may have missed. Python raises.
fn unchecked<'a>(case: &Case<'a>, tick: u64) -> Option<&'a Failure> {
    case.view.process.failures.iter().rfind(|failure| {
        calls::is_allocation(failure)
            && failure.call.python == 0
            && failure.call.tick < tick
            && !calls::is_packaged(case.view, &failure.call)
            && !calls::was_retried(case.view, failure)
    })
}

fn finding(
    case: &Case<'_>,
    grade: Grade,
    summary: String,
    evidence: String,
    failed: Option<&Failure>,
) -> Finding {
    let view = case.view;
    let next = match failed {
        Some(_) => "check that allocation's result, and how its size is computed",
        None => "allocate the buffer before this line, and check that the caller gets the pointer",
    };
    let earlier = failed.map(|failure| {
        format!(
            "an allocation at {} had failed with {}",
            view.place(&failure.call),
            view::status(failure).name
        )
    });
    let finding =
        Finding::new(Cause::NullPointer, grade, summary, next).because([evidence]).because(earlier);
    Finding {
        culprit: failed.and_then(|failure| view.culprit("an allocation failed", &failure.call)),
        ..finding
    }
}
