//! `gpudiag completions` and `gpudiag man`, both made from the definition of the command line.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, output};

const ENDING: &str = r".SH EXIT STATUS
\fBrun\fR exits as its command did: 125 if gpudiag itself failed, 126 and 127 as a shell would.
.PP
\fBreport\fR, \fBexplain\fR, \fBenv\-report\fR and \fBcheck\fR exit 0 for nothing wrong and 1 for a problem.
.PP
\fBbisect\fR, \fBrepro\fR, \fBbundle\fR and \fBdemo\fR exit 0 with a result and 1 without.
.PP
Except for \fBrun\fR, 2 means that the command could not try.
.SH ENVIRONMENT
.TP
.B NO_COLOR
Unless empty, turns colour off.
.TP
.B COLUMNS
The width to wrap reports at, where the output is not a terminal.
.SH FILES
.TP
.I ./gpudiag\-runs/
Saved runs, one folder each.
";

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

pub fn completions(args: &Completions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut visible(&Cli::command()), "gpudiag", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Completion scripts would offer what is hidden too.
fn visible(command: &Command) -> Command {
    let name: &'static str = command.get_name().to_owned().leak();
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|argument| !argument.is_hide_set()))
        .subcommands(shown.map(visible))
}

/// One page for all the commands.
pub fn man() -> Result<ExitCode> {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let opening: [Section; 4] = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ];
    let mut page = sections(&top, &opening)? + ".SH COMMANDS\n";
    for command in top.get_subcommands().filter(|command| !command.is_hide_set()) {
        let parts: [Section; 3] = [
            Man::render_synopsis_section,
            Man::render_description_section,
            Man::render_options_section,
        ];
        page += &format!(".SS {}\n", command.get_name().replace('-', "\\-"));
        for line in sections(command, &parts)?.lines() {
            page += if line.starts_with(".SH") { ".PP" } else { line };
            page.push('\n');
        }
    }
    output::print(&(page + ENDING))?;
    Ok(ExitCode::SUCCESS)
}

fn sections(command: &Command, sections: &[Section]) -> Result<String> {
    let (man, mut text) = (Man::new(command.clone()), Vec::new());
    sections.iter().try_for_each(|section| section(&man, &mut text))?;
    Ok(String::from_utf8(text)?)
}
