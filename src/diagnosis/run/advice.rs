//! Fits next steps that were written for a bare log to a run that has been recorded.

use super::incident::{Case, What};
use crate::report::{Cause, Finding, Grade};

const ALREADY_DONE: [&str; 2] = ["`gpudiag run -- CMD`", "`gpudiag run --leaks -- CMD` shows what"];

pub fn for_a_run(case: &Case<'_>, finding: Finding) -> Finding {
    let is_open = finding.grade == Grade::Suspected && matches!(case.what, What::Fatal(_));
    let next = match finding.cause {
        _ if !is_open => still_to_do(&finding.next),
        Cause::Hardware | Cause::WatchdogTimeout => return finding,
        _ => look_closer(case).into(),
    };
    Finding { next, ..finding }
}

/// The step that shows more of a fault in a kernel than this run did.
pub fn look_closer(case: &Case<'_>) -> &'static str {
    match case.run.manifest.settings.dump {
        false => {
            "run `gpudiag bisect`, which reruns the program with a core dump and looks at the kernel's inputs and at who wrote them"
        }
        true => {
            "run `gpudiag bisect`, which reruns the program and looks at the kernel's inputs and at who wrote them"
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
