//! Fits next steps that were written for a bare log to a run that has been recorded.

use super::incident::{Case, What};
use crate::report::{Cause, Finding, Grade};

const ALREADY_DONE: [&str; 2] = ["`gpudiag run -- CMD`", "`gpudiag run --leaks -- CMD` shows what"];

pub fn for_a_run(case: &Case<'_>, finding: Finding) -> Finding {
    let is_open = finding.grade == Grade::Suspected && matches!(case.what, What::Fatal(_));
    let next = match finding.cause {
        _ if !is_open => still_to_do(&finding.next),
        Cause::Hardware | Cause::WatchdogTimeout => return finding,
        Cause::StreamRace => {
            "rerun with `gpudiag run --mode sync`: if the fault goes away, streams are racing"
                .into()
        }
        _ => look_closer(case).into(),
    };
    Finding { next, ..finding }
}

/// The step that shows more of a fault in a kernel than this run did.
pub fn look_closer(case: &Case<'_>) -> &'static str {
    match case.run.manifest.settings.dump {
        false => {
            "rerun with `gpudiag run --dump`, which shows the instruction, the thread and the address"
        }
        true => {
            "run the program under `compute-sanitizer`, with PYTORCH_NO_CUDA_MEMORY_CACHING=1 for PyTorch"
        }
    }
}

/// Leaves out the steps that would send the user back to the command that they have just run.
fn still_to_do(next: &str) -> String {
    let steps =
        next.split("; ").filter(|step| !ALREADY_DONE.iter().any(|done| step.contains(done)));
    match steps.collect::<Vec<_>>().join("; ").trim_start_matches("then ") {
        "" => "check the arguments at that line; `gpudiag env-report` rules out the installation"
            .into(),
        rest => rest.into(),
    }
}
