//! Makes a small reproducer: captures the failing op or launch in a rerun, shrinks it, and proves it.

mod bench;
pub mod folder;
mod kernel;
mod op;
mod shrink;

use std::path::PathBuf;

use bench::Bench;
pub use op::SCRIPT;

use super::{Experiment, Lab, Original, Stop};
use crate::diagnosis::trial::same;
use crate::report::{Cause, Report, Reproducer};

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub no_data: bool,
    pub max_size: u64,
    pub tries: usize,
}

pub struct Attempt {
    /// The diagnosis, with the trials and any reproducer.
    pub report: Report,
    /// The verified draft, or why there is none.
    pub draft: Result<PathBuf, String>,
    /// Why it ended early. A later attempt can go on from its reruns.
    pub stop: Option<Stop>,
}

/// Why one way of reproducing gave nothing.
enum Miss {
    /// Another way may work.
    Because(String),
    /// No other way will.
    Final(String),
    Stopped(Stop),
}

#[derive(Clone, Copy)]
enum Way {
    Op,
    Kernel,
}

pub fn attempt(lab: &mut Lab, options: Options, tell: fn(&str)) -> Result<Attempt, Stop> {
    let original = match lab.original.clone() {
        Some(original) => original,
        None => Original::new(lab.run(&Experiment::plain())?.run),
    };
    let mut report = original.report.clone();
    let Some(fault) = report.fault.clone() else {
        report.trials = lab.trials.clone();
        let why = format!("there is no GPU fault to reproduce: {}", report.summary);
        return Ok(Attempt { report, draft: Err(why), stop: None });
    };
    lab.original = Some(original.clone());
    let mut bench = Bench::new(lab, fault, options, tell);
    let (mut reasons, mut stop) = (Vec::new(), None);
    for way in ways(&original).unwrap_or_else(|why| {
        reasons.push(why.to_owned());
        Vec::new()
    }) {
        let found = match way {
            Way::Op => op::find(&mut bench),
            Way::Kernel => kernel::find(&mut bench, &original.run),
        };
        match found.and_then(|found| verify(&mut bench, found)) {
            Ok(reproducer) => report.reproducer = Some(reproducer),
            Err(Miss::Because(why)) => {
                reasons.push(why);
                continue;
            }
            Err(Miss::Final(why)) => reasons.push(why),
            Err(Miss::Stopped(why)) => {
                reasons.push(why.to_string());
                stop = Some(why);
            }
        }
        break;
    }
    reasons.dedup();
    let draft = report.reproducer.as_ref().map(|_| bench.draft()).ok_or(reasons.join("; and "));
    if draft.is_ok() {
        report.notes.extend(reasons.iter().map(|why| format!("a first attempt failed: {why}")));
    }
    if let Some(settled) = bench.settled {
        (report.summary, report.fault) = (settled.summary, settled.fault);
        report.findings = settled.findings;
    }
    report.trials = bench.trials;
    Ok(Attempt { report, draft, stop })
}

/// The ways that could work, the better first.
fn ways(original: &Original) -> Result<Vec<Way>, &'static str> {
    let Original { run, report } = original;
    if report.findings.first().is_some_and(|lead| lead.cause == Cause::Hang) {
        return Err("a hang cannot be captured. `gpudiag report` names the kernel that was stuck");
    }
    let sites = report.fault.as_ref().map(same::sites).unwrap_or_default();
    let is_op = sites.iter().any(|site| site.op.is_some());
    let is_launch = sites.iter().any(|site| site.kernel.is_some());
    let mut frames = sites.iter().flat_map(|site| site.stack.iter().chain(&site.location));
    let is_python =
        frames.any(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(".py")));
    let mut libraries = run.processes.iter().flat_map(|process| &process.libraries);
    let has_torch = libraries.any(|library| library.contains("libtorch"));
    match (is_op, is_launch, is_python || has_torch) {
        _ if sites.iter().any(|site| site.replayed_at.is_some()) => Ok(vec![Way::Kernel]),
        (true, true, _) => Ok(vec![Way::Op, Way::Kernel]),
        (true, false, _) | (false, false, true) => Ok(vec![Way::Op]),
        (false, true, true) => Ok(vec![Way::Kernel, Way::Op]),
        (false, true, false) => Ok(vec![Way::Kernel]),
        (false, false, false) => {
            Err("only a PyTorch op or a kernel launch can be captured, and this fault is neither")
        }
    }
}

fn verify(bench: &mut Bench<'_>, found: Reproducer) -> Result<Reproducer, Miss> {
    let (tries, mut failures) = (bench.options.tries, 0);
    for number in 1..=tries {
        failures += usize::from(bench.check(&format!("verify run.sh, {number} of {tries}"))?);
    }
    if failures == 0 {
        return Err(Miss::because(format!(
            "a draft failed once, but in none of {tries} more tries"
        )));
    }
    Ok(Reproducer { tries, failures, bytes: folder::size(&bench.draft()), ..found })
}

impl Miss {
    fn because(why: impl Into<String>) -> Self {
        Self::Because(why.into())
    }
}

impl From<Stop> for Miss {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl From<anyhow::Error> for Miss {
    fn from(error: anyhow::Error) -> Self {
        Self::Stopped(Stop::Broken(error))
    }
}
