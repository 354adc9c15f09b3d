//! Null pointers that only a replay shows: an unset field or variable, and what `malloc` returned.

use super::{PASSES, finding, unchecked};
use crate::diagnosis::case::{Case, calls, parameters};
use crate::diagnosis::names;
use crate::evidence::replay::{Decider, LARGE_HEAP};
use crate::evidence::run::work::Work;
use crate::human::bytes;
use crate::report::{Cause, Finding, Grade};

/// The byte offsets of the zero words in this launch's structures, those beside a pointer first.
pub fn zero_fields(case: &Case<'_>, launch: usize) -> Vec<u32> {
    // The kernels of libraries and frameworks have many optional pointers.
    let Some(work) = case.launch_at(launch).filter(|it| !calls::is_packaged(case.view, &it.call))
    else {
        return Vec::new();
    };
    let all = parameters::of(case.view, work);
    let is_field = |at: usize| {
        all.iter().any(|it| it.size > 8 && it.offset <= at && at + 8 <= it.offset + it.size)
    };
    let before = parameters::last_good(case.view, work).map(Work::words).unwrap_or_default();
    let is_suspect =
        |&(at, word): &(usize, u64)| word == 0 && is_field(at) && !before.contains(&(at, 0));
    let mut zeros = Vec::from_iter(work.words().into_iter().filter(is_suspect).map(|(at, _)| at));
    let buffers = case.buffers(work);
    zeros.sort_by_key(|&at| buffers.iter().map(|it| it.pointer.offset.abs_diff(at)).min());
    zeros.into_iter().map(|at| at as u32).collect()
}

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let (subject, work) = (case.subject(), case.only()?.inner());
    let inferred = |summary, next: &str, evidence: Vec<String>| {
        Finding::new(Cause::NullPointer, Grade::Inferred, summary, next.to_owned())
            .because(evidence)
    };
    Some(match case.decider()? {
        Decider::NullPointer { offset } => {
            let (all, offset) = (parameters::of(case.view, work), offset as usize);
            let holder = all.iter().rfind(|it| it.offset <= offset).filter(|it| it.size > 8)?;
            let field = format!(
                "the field at byte {} of {} is null",
                offset - holder.offset,
                holder.name()
            );
            let (summary, failed) =
                (format!("{subject} followed a null pointer"), unchecked(case, work.call.tick));
            finding(case, Grade::Observed, summary, field, failed).because([PASSES.to_owned()])
        }
        Decider::Variable => {
            let name = names::kernel(case.replays()?.variable()?);
            inferred(
                format!("{subject} followed the variable `{name}`, which is null on the GPU"),
                "set it with cudaMemcpyToSymbol: an assignment on the host changes only the host's placeholder",
                vec![format!("the host never set the GPU's `{name}`"), PASSES.into()],
            )
        }
        Decider::Heap => inferred(
            format!("{subject} used up the heap of `malloc`, and used the null that it got"),
            "check what `malloc` or `new` returns in the kernel; raise the heap with cudaDeviceSetLimit(cudaLimitMallocHeapSize, BYTES) before its first launch, or allocate from the host",
            vec![format!(
                "replayed alone, the kernel fails with the default heap of 8 MiB, and passes with {}",
                bytes(LARGE_HEAP)
            )],
        ),
        _ => return None,
    })
}
