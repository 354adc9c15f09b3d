//! `gpudiag report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::output;
use crate::diagnosis;
use crate::evidence::run::{self, Run};
use crate::redact::Redactor;
use crate::render::{self, Format, Style};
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
        let variables =
            run.manifest.variables.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let theirs = Redactor::new(variables.chain([("HOSTNAME".to_owned(), run.manifest.host)]));
        let text = shown(&report, args.format, output::stdout_style());
        output::print(&if args.format == Format::Markdown { theirs.public(&text) } else { text })?;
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

/// Markdown is for pasting in public, so it loses names as well as secrets.
pub fn shown(report: &Report, format: Format, style: Style) -> String {
    let text = render::report(report, format, style);
    if format == Format::Markdown { Redactor::for_this_process().public(&text) } else { text }
}
