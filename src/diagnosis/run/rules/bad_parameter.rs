//! A call was refused, or crashed, because of an argument.

use crate::diagnosis::run::incident::{Case, What};
use crate::diagnosis::run::tensors;
use crate::evidence::calls::Library;
use crate::report::{Blame, Cause, Finding, Grade};

const REFUSALS: [&str; 5] = [
    "CUDNN_STATUS_BAD_PARAM",
    "CUDNN_STATUS_INVALID_VALUE",
    "CUBLAS_STATUS_INVALID_VALUE",
    "cudaErrorInvalidValue",
    "cudaErrorInvalidResourceHandle",
];
const GPU_LIBRARIES: [&str; 7] =
    ["libcuda", "libcudnn", "libcublas", "libcufft", "libcusolver", "libcusparse", "libnccl"];

pub fn check(case: &Case<'_>) -> Option<Finding> {
    if let Some(library) = crashed_in(case) {
        let summary =
            format!("{library} may have been given a destroyed handle or a bad host pointer");
        let evidence = format!("the crash happened inside {library}");
        return Some(
            Finding::new(
                Cause::BadParameter,
                Grade::Suspected,
                summary,
                "check the arguments of the call at that line, and the lifetime of its handles",
            )
            .because([evidence]),
        );
    }
    let failure = case.failure().filter(|failure| {
        REFUSALS.contains(&case.family())
            && failure.work.as_ref().is_none_or(|work| work.kernel().is_none())
    })?;
    // cuBLAS prints the argument's number instead of logging it.
    let printed = case.said.findings.iter().find(|finding| {
        finding.cause == Cause::BadParameter
            && finding.grade != Grade::Suspected
            && failure.library == Library::Cublas
    });
    let mut evidence = tensors::reasons(failure);
    evidence.extend(leading_dimension(failure));
    evidence
        .extend(printed.into_iter().flat_map(|finding| finding.evidence.iter().take(1).cloned()));
    if evidence.is_empty() {
        evidence.push(format!("it returned {} while the GPU was healthy", case.error.as_deref()?));
    }
    let finding = Finding::new(
        Cause::BadParameter,
        Grade::Inferred,
        format!("{} refused one of its arguments", failure.call.api),
        "check the call's arguments against the function's documentation",
    );
    Some(finding.because(evidence).blaming(Blame::Program))
}

/// The GPU library that the host crashed in.
pub fn crashed_in(case: &Case<'_>) -> Option<String> {
    let What::Crash(crash) = case.what else { return None };
    let libraries = case
        .view
        .stack(&crash.call)
        .into_iter()
        .filter_map(|frame| Some(frame.library?.rsplit('/').next()?.to_owned()));
    libraries.rev().find(|name| GPU_LIBRARIES.iter().any(|start| name.starts_with(start)))
}

/// The commonest mistake in a matrix product: cuBLAS counts in columns.
fn leading_dimension(failure: &crate::evidence::run::process::Failure) -> Option<String> {
    let arguments = tensors::named(failure);
    let value = |name: &str| {
        arguments
            .iter()
            .find(|argument| argument.name == name && !argument.is_pointer)
            .map(|argument| argument.value)
    };
    let (m, n, k) = (value("m")?, value("n")?, value("k")?);
    let needs = [
        ("lda", if value("transa")? == 0 { m } else { k }),
        ("ldb", if value("transb")? == 0 { k } else { n }),
        ("ldc", m),
    ];
    let (name, rows) = needs
        .into_iter()
        .find(|&(name, rows)| value(name).is_some_and(|given| given < rows.max(1)))?;
    Some(format!(
        "{name} is {}, but that matrix has {} rows as cuBLAS stores it, column by column",
        tensors::number(value(name)?),
        tensors::number(rows)
    ))
}
