//! cuDNN or cuBLAS has no way to handle these sizes, types or layouts.

use super::invalid_launch::broken_limit;
use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::tensors;
use crate::evidence::calls::Library;
use crate::report::{Blame, Cause, Finding, Grade};

/// Sub-codes of "not supported" that are about the machine, not the call.
const OTHER_REASONS: [&str; 5] = ["ARCH", "DRIVER", "CUDART", "PREREQUISITE", "SUBLIBRARY"];
/// The most blocks in a grid's y and z, which many library kernels inherit as a limit on a size.
const GRID_LIMIT: i64 = 65_535;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| failure.library != Library::Driver)?;
    let error = case.error.as_deref()?;
    // Some versions try the launch, and pass the driver's refusal on as a failure to execute.
    let mut inner = case.view.process.failures.iter().filter(|inner| {
        inner.call.in_library
            && inner.call.thread == failure.call.thread
            && inner.launches == failure.launches
    });
    let refused = inner
        .find_map(|inner| broken_limit(inner, inner.work.as_ref()?.kernel()?))
        .map(|(_, why, _)| format!("the driver refused the library's kernel: {why}"));
    let unsupported = case.family().ends_with("NOT_SUPPORTED")
        && !OTHER_REASONS.iter().any(|word| error.contains(word));
    if !unsupported && refused.is_none() {
        return None;
    }
    let sizes = tensors::shapes(failure)
        .into_iter()
        .flat_map(|(name, shape)| shape.dimensions.iter().map(move |&size| (size, name)));
    let largest = sizes.filter(|&(size, _)| size > GRID_LIMIT).rev().max_by_key(|&(size, _)| size);
    let hint = largest.map(|(size, name)| {
        format!(
            "{name} has a dimension of {}; many of the library's kernels stop at {}",
            tensors::number(size),
            tensors::number(GRID_LIMIT)
        )
    });
    let reasons = tensors::reasons(failure);
    let names_a_limit =
        refused.is_some() || reasons.iter().any(|reason| reason.contains(['<', '>']));
    let next = match (failure.library, failure.call.python != 0 || failure.call.backward != 0) {
        (Library::Cudnn, true) => {
            "split the input into smaller pieces, or run this op without cuDNN (in PyTorch, under torch.backends.cudnn.flags(enabled=False))"
        }
        _ => "split the input into smaller pieces, or use another algorithm, type or layout",
    };
    let grade = if names_a_limit { Grade::Observed } else { Grade::Inferred };
    let finding = Finding::new(
        Cause::UnsupportedShape,
        grade,
        format!("{} does not support these sizes, types or layouts", failure.call.api),
        next,
    );
    let bare = (reasons.is_empty() && refused.is_none())
        .then(|| format!("it returned {error} while the GPU was healthy"));
    Some(
        finding
            .because(refused.into_iter().chain(reasons).chain(bare).chain(hint))
            .blaming(Blame::Library),
    )
}
