//! A pointer crossed between host and GPU: a kernel got host memory, or the host read the GPU's.

mod other_gpu;
mod stored;

pub use stored::{followed, suspected};

use super::Traits;
use crate::diagnosis::case::calls::{self, INVALID_VALUE};
use crate::diagnosis::case::parameters::{self, Pointer};
use crate::diagnosis::case::{Case, What};
use crate::evidence::calls::Memory;
use crate::evidence::run::manifest::signal_name;
use crate::evidence::run::work::{Action, Work};
use crate::human::bytes;
use crate::report::{Blame, Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "GPU code was given memory of the CPU, or of another GPU",
    to_decide: &[(StepKind::Manual, "`compute-sanitizer CMD` shows the bad address")],
    explains: &[
        ("cudaErrorIllegalAddress", 6),
        ("cudaErrorLaunchFailure", 8),
        ("cudaErrorInvalidPc", 2),
        ("cudaErrorInvalidValue", 3),
        ("cudaErrorInvalidDevicePointer", 1),
        ("cudaErrorInvalidMemcpyDirection", 2),
        ("CUDNN_STATUS_BAD_PARAM", 7),
        ("CUDNN_STATUS_EXECUTION_FAILED", 7),
        ("CUBLAS_STATUS_EXECUTION_FAILED", 6),
    ],
    blame: Some(Blame::Program),
    rule: check,
    ..Traits::DEFAULT
};

/// How far above a pointer an access can be and still be taken to go through it.
const REACH: u64 = 1 << 32;
const COPY_FIRST: &str =
    "copy the data to the GPU first (cudaMemcpy, or .cuda() on the tensor) and pass that pointer";

fn check(case: &Case<'_>) -> Option<Finding> {
    let found = [
        stored::by_replay,
        in_kernel,
        stored::in_table,
        stored::in_buffer,
        in_copy,
        on_host,
        other_gpu::check,
    ]
    .map(|rule| rule(case));
    found.into_iter().flatten().min_by_key(|finding| finding.grade)
}

fn in_kernel(case: &Case<'_>) -> Option<Finding> {
    let view = case.view;
    let parts = case.is_wild_access().then(|| case.parts())?;
    let kernels = parts.iter().map(|part| part.inner()).filter(|work| work.kernel().is_some());
    let found = kernels.flat_map(|work| {
        let pointers = parameters::pointers(view, work).into_iter();
        pointers.filter_map(move |pointer| Some((judge(case, work, &pointer)?, work, pointer)))
    });
    let (grade, work, pointer) = found.min_by_key(|&(grade, ..)| grade)?;
    let verb = if grade == Grade::Suspected { "may have followed" } else { "was given" };
    let known = if case.surroundings(&[]).is_host(pointer.address) {
        ", which is ordinary host memory"
    } else {
        ""
    };
    let evidence = format!(
        "{} is {:#x}{known}: no CUDA call allocated or registered it",
        pointer.name, pointer.address
    );
    let summary = format!("{} {verb} a pointer to host memory", view.name(work));
    Some(Finding::new(Cause::HostPointer, grade, summary, COPY_FIRST).because([evidence]))
}

fn judge(case: &Case<'_>, work: &Work, pointer: &Pointer) -> Option<Grade> {
    let (view, ledger) = (case.view, &case.view.process.ledger);
    let is_cudas = |address: u64| {
        let region = ledger.region_at(address, work.call.tick);
        region.is_some_and(|region| region.freed.is_none() || region.address == address)
    };
    if pointer.may_be_number() || is_cudas(pointer.address) {
        return None;
    }
    let is_host = case.surroundings(&[]).is_host(pointer.address);
    if let Some(touched) = case.bad_address() {
        // The driver ends the process at a dump, often before the host's memory can be listed.
        let unlisted = view.process.fatal.as_ref().is_none_or(|fatal| fatal.host_memory.is_empty());
        return match went_through(case, work, touched)
            .is_some_and(|nearest| nearest.offset == pointer.offset)
        {
            true if is_host => Some(Grade::Observed),
            true if unlisted => Some(Grade::Suspected),
            _ => None,
        };
    }
    // Some machines let kernels read host memory, and the last good launch would show that.
    let before = parameters::last_good(view, work)
        .and_then(|good| parameters::word_at(good, pointer.offset));
    if !is_host
        || before.is_some_and(|word| case.surroundings(&[]).is_host(word) && !is_cudas(word))
    {
        return None;
    }
    // Structures are full of host addresses that the kernel never follows, and so are frameworks' kernels.
    let is_packaged = calls::is_packaged(view, &work.call);
    match pointer.inside {
        Some(_) if pointer.may_be_stale() || view.call_site(&work.call).op.is_some() => None,
        None if !is_packaged && !ledger.incomplete && case.complete => Some(Grade::Inferred),
        _ => Some(Grade::Suspected),
    }
}

/// The pointer that an access most likely went through: the nearest one at or below it.
pub fn went_through(case: &Case<'_>, work: &Work, address: u64) -> Option<Pointer> {
    let pointers = parameters::pointers(case.view, work).into_iter().filter(|pointer| {
        !pointer.may_be_stale()
            && !pointer.may_be_number()
            && address.checked_sub(pointer.address).is_some_and(|offset| offset < REACH)
    });
    pointers.max_by_key(|pointer| pointer.address)
}

/// A copy whose direction is the wrong way round.
fn in_copy(case: &Case<'_>) -> Option<Finding> {
    let work = case.failure().filter(|failure| failure.code == INVALID_VALUE)?.work.as_ref()?;
    let Action::Copy { to, from, .. } = work.action else { return None };
    let [(name, for_gpu)] = calls::gpu_sides(work)[..] else { return None };
    let ledger = &case.view.process.ledger;
    let on_gpu = |address| {
        ledger.live_at(address, work.call.tick).filter(|region| region.memory != Memory::Pinned)
    };
    let (Some(region), None) = (on_gpu(if for_gpu == to { from } else { to }), on_gpu(for_gpu))
    else {
        return None;
    };
    let evidence = format!(
        "{name} has to be on the GPU and is not, while its other side is GPU memory allocated at {}",
        case.view.place(&region.allocated)
    );
    let summary = format!("{} has its host and GPU sides the wrong way round", work.call.api);
    let next = "put the destination first and the source second, and make the direction agree, or use cudaMemcpyDefault";
    Some(Finding::new(Cause::HostPointer, Grade::Inferred, summary, next).because([evidence]))
}

fn on_host(case: &Case<'_>) -> Option<Finding> {
    let address = crash_address(case)?;
    let region = case.view.process.ledger.live_at(address, u64::MAX);
    let region =
        region.filter(|region| !matches!(region.memory, Memory::Pinned | Memory::Managed))?;
    let evidence = format!(
        "address {address:#x} is in {} of GPU memory allocated at {}",
        bytes(region.size),
        case.view.place(&region.allocated)
    );
    let summary = "host code used a GPU pointer as if it were host memory";
    let next = "copy the data to the host first, or pass host memory where the call expects it";
    Some(Finding::new(Cause::HostPointer, Grade::Observed, summary, next).because([evidence]))
}

/// The address that the host could not use. Other signals carry none.
pub fn crash_address(case: &Case<'_>) -> Option<u64> {
    let What::Crash(crash) = case.what else { return None };
    matches!(&*signal_name(crash.signal), "SIGSEGV" | "SIGBUS").then_some(crash.address)
}
