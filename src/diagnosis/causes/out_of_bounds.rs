//! An access, or a copy, lay outside the buffer that it was meant for.

mod elimination;
pub mod guarded;

use super::host_pointer::{followed, went_through};
use super::values;
use super::{ANY_OTHER, Setting, Traits};
use crate::diagnosis::address::Class;
use crate::diagnosis::case::Case;
use crate::diagnosis::case::bad_scalar;
use crate::diagnosis::case::bad_value::Shown;
use crate::diagnosis::case::buffers::Buffer;
use crate::diagnosis::case::calls::{self, INVALID_VALUE};
use crate::diagnosis::case::parameters;
use crate::evidence::calls::Memory;
use crate::evidence::replay::Decider;
use crate::evidence::run::work::{Action, Work};
use crate::human::{bytes, counted};
use crate::report::{Blame, Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "a kernel read or wrote outside its buffer",
    to_decide: &[(StepKind::Run, "names the op that faulted")],
    explains: &[
        ("cudaErrorIllegalAddress", 1),
        ("cudaErrorLaunchFailure", 1),
        ("cudaErrorAssert", 4),
        ("cudaErrorMisalignedAddress", 2),
        ("cudaErrorIllegalInstruction", 3),
        ("cudaErrorInvalidPc", 1),
        ("cudaErrorContained", 3),
        ("cudaErrorInvalidValue", 7),
        ("cudaErrorUnknown", 4),
        ("CUDNN_STATUS_EXECUTION_FAILED", 1),
        ("CUBLAS_STATUS_EXECUTION_FAILED", 5),
        ("CUDNN_STATUS_INTERNAL_ERROR", 4),
        ("ncclUnhandledCudaError", 4),
        (ANY_OTHER, 4),
    ],
    setting: Setting::OnlyHides,
    comes_from_data: true,
    rule: check,
    is_ruled_out: |case| case.gpu_was_healthy(),
    ..Traits::DEFAULT
};

const BUFFERS_SHOWN: usize = 3;

fn check(case: &Case<'_>) -> Option<Finding> {
    let Some(only) = case.wild_access() else { return in_copy(case) };
    let work = only.inner();
    let has_other_cause = matches!(
        case.decider(),
        Some(
            Decider::Scalar { multiple_of: Some(_), .. }
                | Decider::Heap
                | Decider::HostPointers
                | Decider::Variable
        )
    );
    if has_other_cause || followed(case, work).is_some() {
        return None;
    }
    let by_parameter = || {
        Some(values::of_parameter(
            case,
            Cause::OutOfBounds,
            bad_scalar::find(case)?,
            "went outside its buffers",
        ))
    };
    let by_value = || by_parameter().or_else(|| by_index(case));
    let found = guarded::by_margin(case).or_else(by_value).or_else(|| by_address(case, work));
    found.or_else(|| elimination::check(case, work))
}

fn by_index(case: &Case<'_>) -> Option<Finding> {
    let bad = case
        .bad_value()
        .filter(|bad| bad.float().is_none_or(f32::is_finite) && bad.limit().is_none())?;
    let (how, cure) = match bad.shown {
        Shown::OutOfOrder { .. } => {
            ("on an offset that is out of order,", "offsets must never decrease")
        }
        _ if bad.float().is_some() => (
            "on the value",
            "the kernel takes it for a position, so check its range before this launch",
        ),
        _ => (
            "by following index",
            "check the indices before this launch, since the kernel does not",
        ),
    };
    let summary = format!("{} went outside its buffers {how} {}", case.subject(), bad.text());
    Some(values::of_entry(case, Cause::OutOfBounds, bad, summary, cure))
}

/// Only a core dump gives the address.
fn by_address(case: &Case<'_>, work: &Work) -> Option<Finding> {
    let (view, buffers) = (case.view, case.buffers(work));
    let around = case.surroundings(&buffers);
    let mut addresses = case.dumped()?.threads.iter().filter_map(|thread| thread.address);
    let address = addresses.find(|&address| {
        matches!(around.classify(address), Class::Outside | Class::Host | Class::Wrapped { .. })
    })?;
    // An access through a pointer that is in no buffer says nothing against the index.
    let is_buffer = |address| buffers.iter().any(|buffer| buffer.pointer.address == address);
    if went_through(case, work, address).is_some_and(|pointer| !is_buffer(pointer.address)) {
        return None;
    }
    let nearest = buffers.iter().min_by_key(|buffer| buffer.pointer.address.abs_diff(address))?;
    let distance = match address.checked_sub(nearest.extent.end) {
        Some(beyond) => format!("{} past the end", bytes(beyond)),
        None => format!("{} before the start", bytes(nearest.extent.start.saturating_sub(address))),
    };
    let evidence = format!(
        "{address:#x} is in no allocation. It lies {distance} of the kernel's nearest buffer: {}",
        describe(case, work, nearest)
    );
    let next = "check the index at that instruction against the buffer's size, and that it is computed in 64 bits";
    let grade = if view.process.ledger.incomplete { Grade::Suspected } else { Grade::Inferred };
    let summary = format!("{} went outside its buffers", view.name(work));
    let finding = Finding::new(Cause::OutOfBounds, grade, summary, next).because([evidence]);
    Some(Finding { blame: calls::caller(view, &work.call), ..finding })
}

/// The memory that the kernel was given, for a reader who has to check its indices.
pub fn buffers(case: &Case<'_>) -> Vec<String> {
    let Some(work) = case.wild_access().map(|only| only.inner()) else { return Vec::new() };
    let buffers = case.buffers(work).into_iter().filter(|buffer| !buffer.pointer.may_be_stale());
    buffers.take(BUFFERS_SHOWN).map(|buffer| describe(case, work, &buffer)).collect()
}

/// `parameter 2 points 64 bytes into a buffer of 4 KiB that was allocated at main.cu:9`
fn describe(case: &Case<'_>, work: &Work, Buffer { pointer, extent }: &Buffer) -> String {
    let (view, ledger, tick) = (case.view, &case.view.process.ledger, work.call.tick);
    // Only a guarded tensor's size is known to the byte.
    let size = extent.end - extent.start;
    let size = if view.process.guard.is_some() { counted(size, "byte") } else { bytes(size) };
    let within = match pointer.address - extent.start {
        0 => "to".to_owned(),
        offset => format!("{} into", bytes(offset)),
    };
    let is_tensor = ledger.tensor_at(pointer.address, tick).is_some_and(|it| it.is_live_at(tick));
    let what = match ledger.buffer_at(pointer.address, tick).map(|buffer| &buffer.allocated) {
        Some(call) if is_tensor => {
            format!("a tensor of {size} that was made at {}", view.place(call))
        }
        Some(call) if !calls::is_packaged(view, call) => {
            format!("a buffer of {size} that was allocated at {}", view.place(call))
        }
        _ => format!("a framework's or library's pool of {size}"),
    };
    format!("{} points {within} {what}", pointer.name)
}

fn in_copy(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| failure.code == INVALID_VALUE)?;
    let work = failure.work.as_ref()?;
    let (Action::Copy { bytes: length, .. } | Action::Fill { bytes: length, .. }) = work.action
    else {
        return None;
    };
    let (pointer, region, room) =
        parameters::pointers(case.view, work).into_iter().find_map(|pointer| {
            // Mapped memory comes in pieces, and a copy may run on into the next.
            let region = case.view.process.ledger.live_at(pointer.address, work.call.tick);
            let region = region.filter(|region| region.memory != Memory::Mapped)?;
            let room = region.size - (pointer.address - region.address);
            (room < length).then_some((pointer, region, room))
        })?;
    let evidence = format!(
        "it covers {}, but {} has only {} left of the buffer allocated at {}",
        counted(length, "byte"),
        pointer.name,
        counted(room, "byte"),
        case.view.place(&region.allocated)
    );
    let finding = Finding::new(
        Cause::OutOfBounds,
        Grade::Inferred,
        format!("{} runs past the end of its buffer", failure.call.api),
        "make the count and the allocation agree: both are in bytes",
    );
    Some(Finding {
        culprit: case.view.culprit("allocated", &region.allocated),
        ..finding.because([evidence]).blaming(Blame::Program)
    })
}
