//! `gpudiag report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::output;
use crate::diagnosis;
use crate::evidence::run::{self, Run};
use crate::render::Format;
use crate::report::{Outcome, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Run folders [default: the latest in ./gpudiag-runs]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Count an installed package as your own code
    #[arg(long, value_name = "PACKAGE")]
    own: Vec<String>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    ensure!(
        args.runs.len() < 2 || args.format != Format::Json,
        "a JSON report covers one run. Give the folders one at a time"
    );
    let folders = if args.runs.is_empty() { vec![run::latest()?] } else { args.runs.clone() };
    let (mut reports, mut unreadable) = (Vec::new(), false);
    for (number, folder) in (1..).zip(&folders) {
        // One rank's damaged folder must not hide the others.
        let Ok(mut run) = Run::open(folder).inspect_err(output::complain) else {
            unreadable = true;
            continue;
        };
        run.manifest.settings.own.extend(args.own.iter().cloned());
        let report = diagnosis::run::diagnose(&run);
        if folders.len() > 1 {
            let gap = if reports.is_empty() { "" } else { "\n" };
            output::print(&format!("{gap}run {number} of {}:\n", folders.len()))?;
        }
        output::print(&output::shown(&report, &[run], args.format, output::stdout_style()))?;
        reports.push(report);
    }
    // A run that ended well can still have leaked.
    let has_problem = |report: &Report| {
        matches!(report.outcome, Outcome::Fault | Outcome::Failed) || !report.findings.is_empty()
    };
    if reports.iter().any(has_problem) {
        return Ok(ExitCode::FAILURE);
    }
    let undecided = unreadable || reports.iter().any(|report| report.outcome == Outcome::Unknown);
    Ok(if undecided { ExitCode::from(super::COULD_NOT_TRY) } else { ExitCode::SUCCESS })
}
