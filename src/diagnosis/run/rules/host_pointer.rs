//! A pointer crossed between host and GPU: a kernel got host memory, or the host read the GPU's.

use crate::diagnosis::run::incident::{Case, What};
use crate::diagnosis::run::parameters;
use crate::diagnosis::run::running::ILLEGAL_ADDRESS;
use crate::evidence::calls::Memory;
use crate::render::words::bytes;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    in_kernel(case).or_else(|| on_host(case))
}

fn in_kernel(case: &Case<'_>) -> Option<Finding> {
    let (view, work) =
        (case.view, case.only().filter(|_| case.code() == Some(ILLEGAL_ADDRESS))?.inner());
    let ranges = &view.process.fatal.as_ref()?.host_memory;
    let is_host = |address: u64| {
        let known = view
            .process
            .ledger
            .region_at(address, work.call.tick)
            .is_some_and(|region| region.freed.is_none());
        !known && ranges.iter().any(|&(start, end)| (start..end).contains(&address))
    };
    // Some machines let kernels read host memory, and the last good launch would show that.
    let ran_with = |offset: usize| {
        parameters::last_good(view, work).is_some_and(|good| {
            good.words().iter().any(|&(at, word)| at == offset && is_host(word))
        })
    };
    // Structures are full of host addresses that the kernel never follows.
    let pointers = parameters::pointers(view, work)
        .into_iter()
        .filter(|pointer| pointer.inside.is_none() && work.kernel().is_some());
    let pointer = pointers
        .filter(|pointer| pointer.address >= 1 << 40 || pointer.name.contains('*'))
        .find(|pointer| is_host(pointer.address) && !ran_with(pointer.offset))?;
    let grade = if view.process.ledger.incomplete { Grade::Suspected } else { Grade::Inferred };
    let next = "copy the data to the GPU first (cudaMemcpy, or .cuda() on the tensor) and pass that pointer";
    let evidence = format!(
        "{} is {:#x}, which is ordinary host memory: no CUDA call allocated or registered it",
        pointer.name, pointer.address
    );
    Some(
        Finding::new(
            Cause::HostPointer,
            grade,
            format!("{} was given a pointer to host memory", view.name(work)),
            next,
        )
        .because([evidence])
        .blaming(Blame::Program),
    )
}

fn on_host(case: &Case<'_>) -> Option<Finding> {
    let What::Crash(crash) = case.what else { return None };
    let region = case.view.process.ledger.region_at(crash.address, u64::MAX).filter(|region| {
        !matches!(region.memory, Memory::Pinned | Memory::Managed) && region.freed.is_none()
    })?;
    let evidence = format!(
        "address {:#x} is in {} of GPU memory allocated at {}",
        crash.address,
        bytes(region.size),
        case.view.place(&region.allocated)
    );
    let next = "copy the data to the host first, or pass host memory where the call expects it";
    Some(
        Finding::new(
            Cause::HostPointer,
            Grade::Observed,
            "host code used a GPU pointer as if it were host memory",
            next,
        )
        .because([evidence])
        .blaming(Blame::Program),
    )
}
