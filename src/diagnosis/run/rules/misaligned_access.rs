//! An address was not a multiple of the size of the access.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::{parameters, tensors};
use crate::report::{Blame, Cause, Finding, Grade};

/// The widest access that a thread can make.
const WIDEST: u64 = 16;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let next = "start the buffer or view at a multiple of 16 bytes (a fresh copy does), or use narrower accesses";
    let summary =
        format!("{} used an address that is not aligned to the size of the access", case.subject());
    let finding = Finding::new(Cause::MisalignedAccess, Grade::Inferred, summary, next);
    match case.error.as_deref()? {
        "cudaErrorMisalignedAddress" => {
            let odd = odd_pointers(case);
            let blame = (!odd.is_empty()).then_some(Blame::Program);
            let bare = odd.is_empty().then(|| "the GPU reported a misaligned address".to_owned());
            Some(Finding { blame, ..finding.because(odd.into_iter().chain(bare)) })
        }
        "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER" => {
            Some(finding.because(tensors::reasons(case.failure()?)))
        }
        _ => None,
    }
}

fn odd_pointers(case: &Case<'_>) -> Vec<String> {
    let (view, Some(only)) = (case.view, case.only()) else { return Vec::new() };
    let odd = parameters::pointers(view, only.inner())
        .into_iter()
        .filter(|pointer| pointer.address % WIDEST != 0);
    let described = odd.filter_map(|pointer| {
        let region = view.process.ledger.region_at(pointer.address, only.work.call.tick)?;
        let (name, address, alignment) =
            (pointer.name, pointer.address, 1 << pointer.address.trailing_zeros());
        Some(format!(
            "{name} is {address:#x}, aligned to only {alignment} bytes, in memory allocated at {}",
            view.place(&region.allocated)
        ))
    });
    described.take(2).collect()
}
