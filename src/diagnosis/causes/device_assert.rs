//! A kernel's own check failed.

use super::Traits;
use super::{look_closer, non_finite_values, traits, values};
use crate::codes::CudaError;
use crate::diagnosis::asserts::{assert_meaning, known_check};
use crate::diagnosis::case::bad_value::Shown;
use crate::diagnosis::case::{Case, bad_scalar};
use crate::report::{Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "a kernel stopped itself with an assert or a trap",
    to_decide: &[(StepKind::Run, "names the op that faulted")],
    explains: &[
        ("cudaErrorLaunchFailure", 3),
        ("cudaErrorAssert", 2),
        ("cudaErrorIllegalInstruction", 4),
    ],
    comes_from_data: true,
    rule: check,
    ..Traits::DEFAULT
};

fn check(case: &Case<'_>) -> Option<Finding> {
    let code = case.code()?;
    if !matches!(code, CudaError::ASSERT | CudaError::LAUNCH_FAILED) && case.assert().is_none() {
        return None;
    }
    // The rule of another cause has then said all that the assert does.
    let bad = case.bad_value();
    if [Cause::IndexOutOfRange, Cause::NonFiniteValues]
        .iter()
        .any(|&it| (traits(it).rule)(case).is_some_and(|found| found.is_firm()))
    {
        return None;
    }
    if let Some(bad) = bad {
        let (what, cure) = match bad.shown {
            Shown::OutOfOrder { .. } => (
                "offsets that are out of order".into(),
                "offsets must never decrease: each is where its row or bag starts, which is the sum of the lengths before it",
            ),
            _ => {
                let limit = bad.limit().map(|limit| format!("; {limit}")).unwrap_or_default();
                let known = case.assert().and_then(known_check);
                let cure = known.map_or("the kernel does not take it", |known| known.next);
                (format!("the value {}{limit}", bad.text()), cure)
            }
        };
        let op = case.op().map_or_else(|| case.subject(), |op| op.name.clone());
        let summary = format!("a check in {op} failed on {what}");
        return Some(values::of_entry(case, Cause::DeviceAssert, bad, summary, cure));
    }
    // A launch failure that begins at one exact value is a check of the kernel's own.
    match bad_scalar::find(case) {
        Some(bad) if bad.limit.is_some() => {
            let cause = case.assert().map_or(Cause::DeviceAssert, |it| assert_meaning(it).cause);
            Some(values::of_parameter(case, cause, bad, "failed its own check"))
        }
        _ => by_its_text(case),
    }
}

/// An assert that speaks of inf and NaN may also ask for a sign.
fn on_finite_values(case: &Case<'_>, by_text: Finding) -> Option<Finding> {
    let op = case.op()?;
    let negative = op.tensors().find_map(|(name, tensor)| {
        tensor.range().filter(|&(low, _)| low < 0.0)?;
        Some((name, tensor.low.as_ref()?))
    });
    let (what, next) = match negative {
        Some((name, low)) => (
            format!("the negative value {} at {:?} of `{name}`", low.value, low.index),
            "pass probabilities, as from softmax, and not logits; if rounding made it negative, clamp it at 0",
        ),
        None => ("values that are all finite".into(), "find what else makes the condition false"),
    };
    let summary = format!("a check in {} failed on {what}", op.name);
    Some(Finding { cause: Cause::DeviceAssert, summary, next: next.into(), ..by_text })
}

/// An `index_put_` that accumulates checks its indices first, with an assert that has no text.
pub fn checks_indices_apart(case: &Case<'_>) -> bool {
    case.assert().is_some_and(|assert| assert.function.contains("_assert_async"))
        && case.subject().contains("index_put")
}

fn by_its_text(case: &Case<'_>) -> Option<Finding> {
    let subject = case.subject();
    let Some(assert) = case.assert() else {
        let summary = format!("an assert failed in {subject}");
        let next = StepKind::RunDump.step("shows the assert's line and the thread");
        let evidence =
            "the error is a device-side assert, but its text is not in the output".to_owned();
        // A dump has a better finding of its own.
        return (case.code() == Some(CudaError::ASSERT) && case.dumped().is_none()).then(|| {
            Finding::new(Cause::DeviceAssert, Grade::Inferred, summary, next).because([evidence])
        });
    };
    let mut finding = assert_meaning(assert);
    if checks_indices_apart(case) {
        let next = "compare each index tensor's min() and max() with the size that it indexes";
        finding = Finding {
            cause: Cause::IndexOutOfRange,
            grade: Grade::Inferred,
            next: next.into(),
            ..finding
        }
        .because([
            "this op checks nothing but its indices' range in a kernel of its own".to_owned()
        ]);
    }
    if finding.cause == Cause::NonFiniteValues && non_finite_values::is_ruled_out(case) {
        return on_finite_values(case, finding);
    }
    let summary = match finding.cause {
        Cause::IndexOutOfRange => format!("an index passed to {subject} is out of range"),
        _ => format!("a check failed in {subject}: {}", finding.summary),
    };
    let place = case.only().map(|only| case.view.call_site(&only.inner().call));
    let here = match place.map(|site| (site.location, site.library_location)) {
        // The user cannot add a line inside the library, but can look at what goes into it.
        Some((Some(own), Some(inner))) => {
            format!("for the data that {} passes on to {}", own.place(), inner.place())
        }
        Some((Some(own), None)) => format!("just before {}", own.place()),
        _ => "before the kernel".into(),
    };
    let mut next = finding.next.clone().then(match finding.cause {
        Cause::NonFiniteValues if case.runs_pytorch() => non_finite_values::trace_step(),
        _ => look_closer(case),
    });
    next.0[0].text.insert_str(0, &format!("{here}, "));
    Some(Finding { summary, next, ..finding })
}
