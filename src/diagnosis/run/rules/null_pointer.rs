//! A kernel was given a null pointer.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::running::ILLEGAL_ADDRESS;
use crate::diagnosis::run::{parameters, view};
use crate::evidence::calls::Library;
use crate::report::{Blame, Cause, Finding, Grade};

/// No memory is mapped below this, so an address under it is a null pointer plus an offset.
pub const NULL_REGION: u64 = 4 << 20;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let (view, work) =
        (case.view, case.only().filter(|_| case.code() == Some(ILLEGAL_ADDRESS))?.inner());
    let dumped = case.dumped().and_then(|fault| fault.address_range());
    if dumped.is_some_and(|(lowest, _)| lowest >= NULL_REGION) {
        return None;
    }
    let good = parameters::last_good(view, work).map(|good| parameters::of(view, good));
    let before = |number: usize| good.as_ref().and_then(|good| good.get(number - 1)?.value);
    // Kernels take optional pointers, so one that the kernel has already run without is no fault.
    let null = parameters::of(view, work).into_iter().find(|parameter| {
        let was_buffer = before(parameter.number).is_some_and(|address| {
            view.process.ledger.region_at(address, work.call.tick).is_some()
        });
        parameter.size == 8
            && parameter.value == Some(0)
            && before(parameter.number) != Some(0)
            && parameter.is_pointer().unwrap_or(was_buffer)
    })?;
    let unallocated = view.process.failures.iter().rfind(|failure| {
        failure.library == Library::Driver
            && failure.call.api.starts_with("cuMemAlloc")
            && failure.call.python == 0
            && failure.call.tick < work.call.tick
    });
    let mut evidence = vec![format!(
        "{} is null{}",
        null.name(),
        if good.is_some() { ", and was not when this kernel last finished" } else { "" }
    )];
    evidence.extend(unallocated.map(|failure| {
        format!(
            "an allocation at {} had failed with {}",
            view.place(&failure.call),
            view::status(failure).name
        )
    }));
    let is_framework = work.call.in_library || view.work_site(work, None).op.is_some();
    let grade = match () {
        () if dumped.is_some() => Grade::Observed,
        () if is_framework => Grade::Suspected,
        () => Grade::Inferred,
    };
    let next = "check that the buffer is allocated, and that the allocation's result is checked, before this launch";
    let finding = Finding::new(
        Cause::NullPointer,
        grade,
        format!("{} was given a null pointer", view.name(work)),
        next,
    );
    Some(Finding {
        culprit: unallocated
            .and_then(|failure| view.culprit("an allocation failed", &failure.call)),
        ..finding.because(evidence).blaming(Blame::Program)
    })
}
