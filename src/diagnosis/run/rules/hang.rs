//! The GPU had work and finished none of it.

use crate::diagnosis::run::incident::{Case, What};
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let What::Hang(hang) = case.what else { return None };
    let seconds = hang.noticed_ms.saturating_sub(hang.since_ms) / 1000;
    let waiting = hang.waiting.first().map(|call| {
        format!("the program waits for it in {} at {}", call.api, case.view.place(call))
    });
    let evidence =
        [format!("the process had work on the GPU, and none of it finished in {seconds} s")]
            .into_iter()
            .chain(waiting);
    let subject = case.only().map_or("the GPU's work".into(), |only| case.view.name(only.inner()));
    let finding = match case.waits_for_peers() {
        true => {
            let summary = "a collective is waiting for a peer that has not joined it; this process is a victim";
            let next = "look at the other ranks: one has died, is stuck elsewhere, or calls different collectives (NCCL_DEBUG=INFO lists them)";
            Finding::new(Cause::PeerFailure, Grade::Inferred, summary, next)
        }
        false => {
            let next =
                "check what it loops on or waits for; if it is only slow, raise --hang-timeout";
            let finding = Finding::new(
                Cause::Hang,
                Grade::Observed,
                format!("{subject} stopped making progress"),
                next,
            );
            Finding {
                blame: case
                    .only()
                    .filter(|only| !only.work.call.in_library)
                    .map(|_| Blame::Program),
                ..finding
            }
        }
    };
    Some(finding.because(evidence))
}
