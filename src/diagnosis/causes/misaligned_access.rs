//! An address was not a multiple of the size of the access.

use super::{Traits, look_closer};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::bad_scalar::{self, BadScalar};
use crate::diagnosis::case::parameters::{self, Pointer};
use crate::diagnosis::case::{calls, library_call};
use crate::evidence::calls::Library;
use crate::evidence::replay::Decider;
use crate::evidence::run::work::Work;
use crate::human::counted;
use crate::report::{Cause, Finding, Grade, StepKind, Steps};

pub const TRAITS: Traits = Traits {
    maybe: "a pointer is not aligned for the width of its load or store",
    to_decide: &[(StepKind::Manual, "`compute-sanitizer CMD` shows the bad address")],
    explains: &[
        ("cudaErrorMisalignedAddress", 1),
        ("CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER", 1),
        ("CUBLAS_STATUS_NOT_SUPPORTED", 4),
    ],
    rule: check,
    ..Traits::DEFAULT
};

/// The widest access that a thread can make.
const WIDEST: u64 = 16;
const REALIGN: &str = "start the buffer or view at a multiple of 16 bytes (a fresh copy does), or use narrower accesses";

pub fn check(case: &Case<'_>) -> Option<Finding> {
    by_replay(case)
        .or_else(|| in_kernel(case))
        .or_else(|| in_transform(case))
        .or_else(|| in_call(case))
}

/// The tensor memory accelerator takes a misaligned offset for an illegal instruction.
fn by_replay(case: &Case<'_>) -> Option<Finding> {
    let Decider::Scalar { multiple_of: Some(unit), .. } = case.decider()? else { return None };
    let BadScalar { name, value, evidence, grade, .. } = bad_scalar::find(case)?;
    let summary = format!(
        "{} fails unless {name} is a multiple of {unit}, and it was {value}",
        case.subject()
    );
    let next = "pad the data so that this offset or size stays such a multiple";
    let why = "vector and tensor-descriptor accesses must start on a 16-byte boundary".to_owned();
    let finding = Finding::new(Cause::MisalignedAccess, grade, summary, next)
        .because(evidence)
        .because([why]);
    Some(Finding { blame: calls::caller(case.view, &case.only()?.inner().call), ..finding })
}

fn in_kernel(case: &Case<'_>) -> Option<Finding> {
    if case.error.as_deref()? != "cudaErrorMisalignedAddress" {
        return None;
    }
    let work = case.only().map(|only| only.inner());
    let odd = work.map(|work| odd_pointers(case, work)).unwrap_or_default();
    let next = match odd[..] {
        [] => Steps::from("look for a cast to a wider type at an offset that the kernel computes, in shared memory too").then(look_closer(case)),
        _ => REALIGN.into(),
    };
    let summary =
        format!("{} used an address that is not aligned to the size of the access", case.subject());
    let grade = if case.dumped().is_some() { Grade::Observed } else { Grade::Inferred };
    let bare = odd.is_empty().then(|| "the GPU reported a misaligned address".to_owned());
    let changes = work.filter(|_| odd.is_empty()).and_then(|it| parameters::changes(case.view, it));
    let finding = Finding::new(Cause::MisalignedAccess, grade, summary, next);
    Some(Finding {
        blame: work.and_then(|work| calls::caller(case.view, &work.call)),
        ..finding.because(odd).because(bare).because(changes)
    })
}

/// The pointers that could explain it, those too odd for their own type first.
fn odd_pointers(case: &Case<'_>, work: &Work) -> Vec<String> {
    let view = case.view;
    let width =
        case.dumped().and_then(|fault| fault.access).map_or(WIDEST, |access| access.bytes.into());
    let good = parameters::last_good(view, work);
    let is_news = |pointer: &Pointer| {
        let before = good.and_then(|good| parameters::word_at(good, pointer.offset));
        before.is_none_or(|before| alignment(before) > alignment(pointer.address))
    };
    let mut odd = parameters::pointers(view, work);
    odd.retain(|pointer| {
        alignment(pointer.address) < width && !pointer.may_be_stale() && is_news(pointer)
    });
    odd.sort_by_key(|pointer| {
        let needed = pointer.declared.as_deref().map_or(1, parameters::element_size);
        (alignment(pointer.address) >= needed, pointer.inside.is_some())
    });
    let described = odd.into_iter().filter_map(|pointer| {
        let region = view.process.ledger.region_at(pointer.address, work.call.tick)?;
        Some(format!(
            "{} is {:#x}, aligned to only {}, in memory allocated at {}",
            pointer.name,
            pointer.address,
            counted(alignment(pointer.address), "byte"),
            view.place(&region.allocated)
        ))
    });
    described.take(2).collect()
}

fn alignment(address: u64) -> u64 {
    1 << (address | WIDEST).trailing_zeros()
}

/// cuFFT needs both its arrays aligned as complex numbers, even one of real numbers. It says only
/// that an argument is wrong.
fn in_transform(case: &Case<'_>) -> Option<Finding> {
    let (failure, error) = (case.failure()?, case.error.as_deref()?);
    if !matches!(error, "CUFFT_INVALID_VALUE" | "CUFFT_UNALIGNED_DATA") {
        return None;
    }
    let kind = match failure.call.api.strip_prefix("cufft")? {
        "XtExec" => library_call::type_name(failure.library, failure.shapes.first()?.1.data_type),
        name => name.strip_prefix("Exec")?.to_owned(),
    };
    let needed = match &*kind {
        "D2Z" | "Z2D" | "Z2Z" | "float64" | "complex128" => 16,
        "R2C" | "C2R" | "C2C" | "float32" | "complex64" => 8,
        _ => 4,
    };
    let mut arrays = ["input", "output"].into_iter().zip(failure.arguments.iter().skip(1));
    let (name, &address) = arrays.find(|&(_, &address)| alignment(address) < needed)?;
    let summary = format!(
        "{} was given an {name} that is not aligned to {needed} bytes, as cuFFT requires",
        failure.call.api
    );
    let evidence = format!(
        "the {name} is at {address:#x}, aligned to only {}",
        counted(alignment(address), "byte")
    );
    let next = format!(
        "transform a fresh copy of the slice or view, or pad each row so that it starts at a multiple of {needed} bytes"
    );
    let finding =
        Finding::new(Cause::MisalignedAccess, Grade::Inferred, summary, &*next).because([evidence]);
    Some(Finding { blame: calls::caller(case.view, &failure.call), ..finding })
}

fn in_call(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| failure.library != Library::Driver)?;
    let error = case.error.as_deref()?;
    let mut conditions = library_call::conditions(failure).into_iter();
    let said = conditions
        .find(|condition| condition.contains("misalign") || condition.contains("must be aligned"));
    let evidence = match said {
        Some(condition) => library_call::quote(failure, condition),
        None => error.ends_with("MISALIGNED_POINTER").then(|| format!("it returned {error}"))?,
    };
    let summary =
        format!("{} was given a pointer that is not aligned as it requires", failure.call.api);
    let next = "pass the start of an allocation, or a fresh copy, in place of a slice that starts at an odd offset";
    let finding =
        Finding::new(Cause::MisalignedAccess, Grade::Inferred, summary, next).because([evidence]);
    Some(Finding { blame: calls::caller(case.view, &failure.call), ..finding })
}
