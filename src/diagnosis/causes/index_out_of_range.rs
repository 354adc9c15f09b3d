//! An index lies outside the table or tensor that it selects from.

use super::Traits;
use super::values;
use crate::diagnosis::asserts::{assert_meaning, is_of_a_value};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::bad_value::Shown;
use crate::report::{Cause, Finding, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "an index, token id or label is outside its table",
    to_decide: &[(StepKind::Run, "names the op that faulted")],
    explains: &[
        ("cudaErrorIllegalAddress", 5),
        ("cudaErrorAssert", 1),
        ("CUBLAS_STATUS_ALLOC_FAILED", 2),
        ("CUDNN_STATUS_EXECUTION_FAILED", 4),
        ("CUBLAS_STATUS_EXECUTION_FAILED", 1),
        ("CUDNN_STATUS_INTERNAL_ERROR", 3),
        ("CUBLAS_STATUS_NOT_INITIALIZED", 2),
        ("CUDNN_STATUS_NOT_INITIALIZED", 4),
    ],
    comes_from_data: true,
    is_ruled_out: |case| case.gpu_was_healthy(),
    rule: check,
    ..Traits::DEFAULT
};

/// An assert with no value to go with it is `device_assert`'s to report.
fn check(case: &Case<'_>) -> Option<Finding> {
    let bad = case.bad_value().filter(|bad| bad.float().is_none())?;
    if matches!(bad.shown, Shown::OutOfOrder { .. }) {
        return None;
    }
    let says_index =
        case.assert().is_some_and(|it| assert_meaning(it).cause == Cause::IndexOutOfRange);
    if !says_index && (bad.limit().is_none() || case.assert().is_some_and(is_of_a_value)) {
        return None;
    }
    let op = case.op().map_or_else(|| case.subject(), |op| op.name.clone());
    let limit = bad.limit().map_or(", which is out of range".into(), |limit| format!("; {limit}"));
    let summary = format!("{op} was given index {}{limit}", bad.text());
    let library =
        case.only().and_then(|only| case.view.call_site(&only.inner().call).library_location);
    let is_token = op.contains("embedding")
        && library.is_some_and(|it| it.package.as_deref() == Some("transformers"));
    let cure = if bad.value < 0 {
        "if it marks padding or an entry to ignore, mask or clamp it before this op"
    } else if is_token {
        "if it is a token that was added, call model.resize_token_embeddings(len(tokenizer)) first; if it is a position, truncate the input"
    } else {
        "if it is a real index, make the table or the number of classes large enough"
    };
    Some(values::of_entry(case, Cause::IndexOutOfRange, bad, summary, cure))
}
