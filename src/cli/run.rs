//! `gpudiag run`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::output;
use super::time::time;
use crate::capture::supervise::{self, Folder, Request, Stage};
use crate::diagnosis;
use crate::evidence::run::Run;
use crate::evidence::run::manifest::{Exit, Mode, Settings};
use crate::render::{self, Format, Style};
use crate::report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// How closely to watch
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Where to save the run [default: gpudiag-runs/<time>-<host>-<pid>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Count an installed package as your own code
    #[arg(long, value_name = "PACKAGE")]
    own: Vec<String>,
    /// Arm the GPU core dump, which pins the instruction and thread. A fault then aborts the process
    #[arg(long)]
    dump: bool,
    /// Keep the core dump's file as well as its extract
    #[arg(long, requires = "dump")]
    keep_dump: bool,
    /// Report GPU memory that kept growing, even if the run ends well
    #[arg(long)]
    leaks: bool,
    /// Report a hang when the GPU has work but finishes none for this long, such as 60s
    #[arg(long, value_name = "TIME", value_parser = time)]
    hang_timeout: Option<Duration>,
    /// What to do about a hang
    #[arg(long, value_enum, default_value_t, requires = "hang_timeout")]
    on_hang: OnHang,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnHang {
    /// Print the report and let the job go on
    #[default]
    Report,
    /// End the job
    Kill,
}

pub fn main(args: Args) -> ExitCode {
    let Args { mode, own, leaks, dump, format, .. } = args;
    let hang_timeout_ms = args.hang_timeout.map(|timeout| timeout.as_millis() as u64);
    let request = Request {
        command: args.command,
        out: args.out,
        settings: Settings { mode, own, leaks, dump, hang_timeout_ms },
        kill_on_hang: args.on_hang == OnHang::Kill,
        keep_dump: args.keep_dump,
    };
    let mut announced = None;
    let saved = move |run: &Run, folder: &Folder, stage| {
        if stage != Stage::Running {
            let report = publish(run, folder);
            let saved_in = folder.path().filter(|_| run.damage.is_empty());
            announce(&report, saved_in, stage, format, announced.as_ref());
            announced = Some(report);
        }
    };
    match supervise::run(&request, &warn, saved) {
        Ok(Exit::Code(code)) => ExitCode::from(code as u8),
        Ok(Exit::Signal(signal)) => {
            supervise::die_of(signal);
            ExitCode::from(128 + signal as u8)
        }
        Err(refusal) => {
            warn(&refusal.message);
            ExitCode::from(refusal.status)
        }
    }
}

pub fn warn(text: &str) {
    output::tell(&format!("gpudiag: {}", render::printable(text)));
}

/// Diagnoses a run, and puts the report into its folder.
pub fn publish(run: &Run, folder: &Folder) -> Report {
    let report = diagnosis::run::diagnose(run);
    for (name, format) in [("report.json", Format::Json), ("report.txt", Format::Text)] {
        if let Err(error) =
            folder.write(name, render::report(&report, format, Style::PLAIN).as_bytes())
        {
            warn(&format!("{name} could not be saved ({})", error.kind()));
        }
    }
    report
}

fn announce(
    report: &Report,
    saved_in: Option<&Path>,
    stage: Stage,
    format: Format,
    earlier: Option<&Report>,
) {
    let verdict = |report: &Report| {
        (
            report.fault.as_ref().map(|fault| fault.site.clone()),
            report.findings.first().map(|lead| lead.cause),
        )
    };
    let repeats = format != Format::Json
        && earlier.is_some_and(|earlier| verdict(earlier) == verdict(report));
    let gap = if format == Format::Json { "" } else { "\n" };
    match repeats {
        true => warn(&format!("the diagnosis above stands: {}", report.summary)),
        false => output::tell(&format!(
            "{gap}{}",
            output::shown(report, &[], format, output::stderr_style())
        )),
    }
    if let Some(path) = saved_in.filter(|_| format != Format::Json) {
        let running = if stage == Stage::Incident { "the command is still running; " } else { "" };
        warn(&format!("{running}the run is saved in {}", path.display()));
    }
}
