//! A process used CUDA after being forked from one that had already initialised it.

use crate::diagnosis::run::incident::Case;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let by_driver = case.family() == "cudaErrorInitializationError";
    if !case.view.process.forked_after_init
        || !by_driver && !case.family().ends_with("STATUS_NOT_INITIALIZED")
    {
        return None;
    }
    let summary = "a forked child used CUDA, which its parent had already initialised";
    let next = "start the child with spawn or exec (in Python, multiprocessing.set_start_method(\"spawn\")), or fork before the first CUDA call";
    let evidence = format!(
        "process {} was forked after its parent had called cuInit, and CUDA refuses to work in such a child",
        case.view.process.pid
    );
    let grade =
        if by_driver && case.failure().is_some() { Grade::Observed } else { Grade::Inferred };
    Some(
        Finding::new(Cause::ForkAfterInit, grade, summary, next)
            .because([evidence])
            .blaming(Blame::Program),
    )
}
