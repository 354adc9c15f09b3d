//! An offset or a size did not fit in its integer.

use super::{Traits, look_closer};
use crate::diagnosis::address::{Class, WRAP};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::calls;
use crate::diagnosis::case::memory::Refusal;
use crate::diagnosis::case::parameters::{self, Pointer};
use crate::evidence::replay::{Decider, Limit, Stride};
use crate::evidence::run::work::Work;
use crate::human::{bytes, count, signed};
use crate::report::{Blame, Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "a size or offset passed 2^31 and wrapped around in 32-bit arithmetic",
    to_decide: &[(
        StepKind::Manual,
        "rerun with every tensor below 2^31 elements; if that passes, index in 64 bits",
    )],
    explains: &[
        ("cudaErrorIllegalAddress", 4),
        ("cudaErrorLaunchFailure", 7),
        ("cudaErrorMemoryAllocation", 4),
        ("cudaErrorInvalidConfiguration", 3),
        ("cudaErrorInvalidValue", 6),
        ("CUDNN_STATUS_BAD_PARAM", 6),
        ("CUDNN_STATUS_NOT_SUPPORTED", 6),
        ("CUBLAS_STATUS_NOT_SUPPORTED", 7),
        ("CUBLAS_STATUS_INVALID_VALUE", 3),
        ("CUDNN_STATUS_EXECUTION_FAILED", 9),
        ("CUBLAS_STATUS_EXECUTION_FAILED", 8),
    ],
    rule: check,
    ..Traits::DEFAULT
};

fn check(case: &Case<'_>) -> Option<Finding> {
    let Some(only) = case.wild_access() else { return in_size(case) };
    if let Some(found) = cut_address(case, only.inner()) {
        return Some(found);
    }
    match (case.decider(), case.bad_address()) {
        (Some(Decider::Overflow(stride, limit)), _) => {
            Some(by_replay(case, only.inner(), stride, limit))
        }
        (Some(_), _) => None,
        (None, Some(address)) => wrapped(case, only.inner(), address),
        (None, None) => outgrown(case, only.inner()),
    }
}

/// A pointer that has lost its upper half, or has had its sign spread over that.
fn cut_address(case: &Case<'_>, work: &Work) -> Option<Finding> {
    let (scene, around) = (case.scene()?, case.surroundings(&[]));
    let is_cut = |pointer: &Pointer| {
        let lower = pointer.address as u32;
        // On a full GPU any number is the lower half of some address, but few are as aligned.
        lower.is_multiple_of(256)
            && [lower.into(), lower as i32 as u64].contains(&pointer.address)
            && pointer.declared.is_some()
            && matches!(around.classify(pointer.address), Class::Outside)
    };
    let restored = |pointer: &Pointer| {
        scene.allocations.iter().find_map(|home| {
            let offset = u64::from((pointer.address as u32).wrapping_sub(home.address as u32));
            (offset < home.size).then(|| home.address + offset)
        })
    };
    let mut cut = parameters::pointers(case.view, work).into_iter().filter(is_cut);
    let (whole, pointer) = cut.find_map(|pointer| Some((restored(&pointer)?, pointer)))?;
    let evidence = format!(
        "{} is {:#x}, which is the lower half of {whole:#x}, an address in GPU memory",
        pointer.name, pointer.address
    );
    let summary = format!("{} was given an address that had been cut to 32 bits", case.subject());
    let next = "keep the address in a pointer or a 64-bit integer; with ctypes, wrap it in c_void_p or set the function's argtypes";
    let finding = Finding::new(Cause::IntegerOverflow, Grade::Inferred, summary, next);
    Some(finding.because([evidence]).blaming(Blame::Program))
}

fn by_replay(case: &Case<'_>, work: &Work, stride: Stride, limit: Limit) -> Finding {
    let evidence = format!(
        "replayed alone, it passes with {} blocks of {} elements, which stay within 2^31, and fails with {}. The launch had {} blocks: {} elements",
        signed(limit.passes),
        count(stride.elements),
        signed(limit.fails),
        count(stride.blocks.into()),
        count(stride.elements.saturating_mul(stride.blocks.into()))
    );
    has_wrapped(case, work, evidence)
}

fn has_wrapped(case: &Case<'_>, work: &Work, evidence: String) -> Finding {
    let summary = format!("an offset in {} passed 2^31 and wrapped around", case.view.name(work));
    let (next, blame) = match calls::is_packaged(case.view, &work.call) {
        true => (
            "split this op's input, such as its batch, into pieces of under 2^31 elements; `gpudiag repro` packs the kernel for a bug report",
            Blame::Library,
        ),
        false => (
            "compute the offset in 64 bits (size_t, or .to(tl.int64) in Triton), or split the input below 2^31 elements",
            Blame::Program,
        ),
    };
    Finding::new(Cause::IntegerOverflow, Grade::Inferred, summary, next)
        .because([evidence])
        .blaming(blame)
}

fn wrapped(case: &Case<'_>, work: &Work, address: u64) -> Option<Finding> {
    let buffers = case.buffers(work);
    let Class::Wrapped { buffer, element } = case.surroundings(&buffers).classify(address) else {
        return None;
    };
    let (pointer, extent) = (&buffers[buffer].pointer, &buffers[buffer].extent);
    let evidence = format!(
        "the bad address {address:#x} lies {} before {}; 2^32 elements of {} further on, it would be inside that buffer of {}",
        bytes(pointer.address - address),
        pointer.name,
        bytes(element),
        bytes(extent.end - extent.start)
    );
    Some(has_wrapped(case, work, evidence))
}

/// The first launch from its line whose reach passes 2^31, in a buffer that is large enough.
fn outgrown(case: &Case<'_>, work: &Work) -> Option<Finding> {
    let view = case.view;
    let reach = |work: &Work| {
        let launch = work.kernel()?;
        let blocks = parameters::product(launch.grid);
        let numbers =
            parameters::of(view, work).into_iter().filter_map(|parameter| parameter.integer());
        let strides = numbers
            .filter_map(|number| u64::try_from(number).ok())
            .chain([parameters::product(launch.block)]);
        Some(strides.map(|stride| stride.saturating_mul(blocks)).collect::<Vec<u64>>())
    };
    let before = reach(parameters::last_good_here(view, work)?)?;
    let (then, now) =
        before.into_iter().zip(reach(work)?).find(|&(then, now)| then <= WRAP && now > WRAP)?;
    let mut buffers = case.buffers(work).into_iter().map(|buffer| buffer.extent);
    let region = buffers.find(|region| region.end - region.start >= now)?;
    let evidence = format!(
        "its blocks times its stride went from {} to {}, and it was given a buffer of {}",
        count(then),
        count(now),
        bytes(region.end - region.start)
    );
    let summary =
        format!("an offset in {} may have passed 2^31 and wrapped around", view.name(work));
    Some(
        Finding::new(Cause::IntegerOverflow, Grade::Suspected, summary, look_closer(case))
            .because([evidence]),
    )
}

/// A size that is negative as a signed number.
fn in_size(case: &Case<'_>) -> Option<Finding> {
    let wanted = Refusal::of(case)?
        .figures
        .requested
        .map(|wanted| wanted as i64)
        .filter(|&wanted| wanted < 0)?;
    let summary = "the size of an allocation wrapped around or went negative";
    let evidence = format!("it asked for {} bytes", signed(wanted));
    let next = "compute the size in 64 bits: cast the first factor to size_t before multiplying";
    Some(
        Finding::new(Cause::IntegerOverflow, Grade::Inferred, summary, next)
            .because([evidence])
            .blaming(Blame::Program),
    )
}
