//! An inf or a NaN reached a kernel that checks for one, or that cannot cope with one.

mod mechanism;
mod traced;

use std::sync::LazyLock;

use regex::Regex;

use super::Traits;
use super::device_assert;
use super::values;
use crate::codes::CudaError;
use crate::diagnosis::asserts::{self, assert_meaning};
use crate::diagnosis::case::{Case, op, origin};
use crate::evidence::calls::Library;
use crate::evidence::run::op::{Op, Tensor};
use crate::report::{Blame, Cause, Finding, Grade, Step, StepKind, Steps};

pub const TRAITS: Traits = Traits {
    maybe: "an inf or a NaN reached a kernel that checks its input",
    to_decide: &[(
        StepKind::Manual,
        "test the failing op's input with isfinite(), and work back to the first op that gives one; if the model runs in float16, try bfloat16",
    )],
    comes_from_data: true,
    rule: check,
    is_ruled_out,
    ..Traits::DEFAULT
};

/// Parts of the names of PyTorch's ops whose asserts are all about the values of floats.
const CHECK_VALUES: [&str; 5] =
    ["binary_cross_entropy", "multinomial", "bernoulli", "poisson", "_assert_async"];
const USUAL: &str =
    "an earlier op made it, often by 0/0 or by an overflow in float16, which bfloat16 avoids";

fn check(case: &Case<'_>) -> Option<Finding> {
    traced::finding(case).or_else(|| in_arguments(case)).or_else(|| in_memory(case))
}

/// Whether a trace of the program's ops could say more than this run does.
pub fn is_worth_tracing(case: &Case<'_>) -> bool {
    let says_so = case.assert().is_some_and(|assert| {
        let is_explained =
            asserts::known_check(assert).is_some() || device_assert::checks_indices_apart(case);
        // The condition of torch._assert_async was worked out by earlier ops.
        assert_meaning(assert).cause == Cause::NonFiniteValues
            || assert.function.contains("_assert_async") && !is_explained
    });
    case.runs_pytorch()
        && (says_so && !is_ruled_out(case) || check(case).is_some() || may_be_converted(case))
}

/// Whether the op was given floats, and all were seen to be finite.
pub fn is_ruled_out(case: &Case<'_>) -> bool {
    let tensors = case.op().into_iter().flat_map(|op| op.tensors());
    let mut floats = tensors.filter(|(_, tensor)| tensor.dtype.contains("float")).peekable();
    floats.peek().is_some()
        && floats.all(|(_, tensor)| tensor.is_finite())
        && case.op().is_some_and(|op| op.trails.is_empty())
}

pub fn trace_step() -> Step {
    StepKind::Bisect.step("reruns the program, and names the op where the inf or NaN began")
}

/// Whether a bad index is what a cast or a search makes of an inf or a NaN.
fn may_be_converted(case: &Case<'_>) -> bool {
    case.bad_value().is_some_and(|bad| {
        let writer = origin::of(case, bad).computed_by.map(|it| origin::name_of(case, it));
        bad.value.unsigned_abs() >= (1 << 63) - (1 << 32)
            || [i32::MIN, i32::MAX].map(i64::from).contains(&bad.value)
            || writer.is_some_and(|it| it.ends_with("bucketize") || it.ends_with("searchsorted"))
    })
}

/// The most that can be claimed if an argument held such a value. None if it cannot explain the fault.
fn relevance(case: &Case<'_>, op: &Op, argument: &str) -> Option<Grade> {
    static UP_TO_ONE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)<= *(one|1(\.0*f?)?)( |\)|$)").expect("the pattern is valid")
    });
    // Programs also keep NaNs on purpose, for what is missing.
    let is_new =
        op.last_good(argument).and_then(|it| it.tensor.as_ref()).is_some_and(Tensor::is_finite);
    let by_novelty = if is_new { Grade::Inferred } else { Grade::Suspected };
    match (case.assert(), case.failure()) {
        _ if argument == "out" => None,
        (Some(assert), _) => match assert_meaning(assert).cause {
            Cause::IndexOutOfRange => None,
            Cause::NonFiniteValues => Some(Grade::Observed),
            _ if UP_TO_ONE.is_match(&assert.condition)
                || CHECK_VALUES.iter().any(|it| op.name.contains(it)) =>
            {
                Some(Grade::Observed)
            }
            _ => Some(by_novelty),
        },
        (_, Some(failure)) => (failure.library == Library::Cusolver).then_some(Grade::Inferred),
        _ => {
            (case.is_wild_access() || case.code() == Some(CudaError::ASSERT)).then_some(by_novelty)
        }
    }
}

fn has_bad_index(case: &Case<'_>) -> bool {
    case.bad_value().is_some_and(|bad| bad.float().is_none())
}

/// A Triton kernel's outputs are among its arguments, and hold anything before it runs.
fn in_arguments(case: &Case<'_>) -> Option<Finding> {
    let op = case.op().filter(|op| op.name.contains("::") && !has_bad_index(case))?;
    let holders = op.tensors().filter_map(|(name, tensor)| {
        let high = tensor.high.as_ref().filter(|high| matches!(&*high.value, "nan" | "inf"))?;
        Some((relevance(case, op, name)?, name, tensor, high))
    });
    let (grade, name, tensor, element) = holders.min_by_key(|holder| holder.0)?;
    // Until a trace shows that an op made it, it may be what unfilled memory held.
    let grade = grade.max(if case.is_wild_access() { Grade::Suspected } else { Grade::Inferred });
    let value = element.value.replace("nan", "NaN");
    let summary = format!("{} was given {value} in `{name}`", op.name);
    let evidence = format!("just before the call, `{name}` was {}", op::describe(tensor));
    let finding =
        Finding::new(Cause::NonFiniteValues, grade, summary, Steps::from(USUAL).then(trace_step()));
    let finding = finding.because([evidence]).because(case.assert().map(asserts::evidence));
    Some(finding.blaming(Blame::Program))
}

fn in_memory(case: &Case<'_>) -> Option<Finding> {
    let bad = case.bad_value().filter(|bad| bad.float().is_some_and(|it| !it.is_finite()))?;
    let summary = format!("{} was given {}, which failed its check", case.subject(), bad.text());
    let mut finding = values::of_entry(case, Cause::NonFiniteValues, bad, summary, USUAL);
    if case.runs_pytorch() {
        // An op that works in place looks like a writer, and ops on the host may precede a copy.
        match origin::of(case, bad).upload {
            Some(_) => finding.grade = Grade::Inferred,
            None => (finding.culprit, finding.next) = (None, USUAL.into()),
        }
        finding.next.0.push(trace_step());
    }
    Some(finding)
}
