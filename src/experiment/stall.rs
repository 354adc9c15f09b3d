//! Trials that a stalled GPU has spoilt. A neighbour's core dump can hold a card for many seconds.

use super::Experiment;
use crate::evidence::run::Run;
use crate::evidence::run::process::Process;
use crate::wire::plan::Syncs;

/// Part of the gap that the probe reports when a wait runs out.
const GAVE_UP: &str = "stopped waiting";

/// Why a trial that failed was not the experiment that it was meant to be.
pub fn spoilt(experiment: &Experiment, run: &Run) -> Option<&'static str> {
    let stalled = |process: &&Process| process.gaps.iter().any(|gap| gap.contains(GAVE_UP));
    let mut stalled = run.processes.iter().filter(stalled).peekable();
    stalled.peek()?;
    if experiment.plan.as_ref().is_some_and(|plan| !matches!(plan.syncs, Syncs::None)) {
        return Some("the GPU stalled, and a wait was cut short");
    }
    let lacks_dump = stalled.any(|process| process.fatal.is_some() && process.dump.is_none());
    (experiment.dump && lacks_dump).then_some("the GPU stalled, and the driver wrote no core dump")
}
