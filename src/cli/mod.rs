//! The command line: one file for each command.

mod check;
mod env_report;
mod explain;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status of a command that could not try.
const COULD_NOT_TRY: u8 = 2;

/// Names the GPU op that faulted, and why, from the first crash of an unmodified program.
#[derive(Parser)]
#[command(name = "gpudiag", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read saved logs or a GPU core dump, and say what went wrong first
    Explain(explain::Args),
    /// Describe the environment and judge it, ready to paste into a bug report
    EnvReport(env_report::Args),
    /// Test whether this machine's GPUs, driver and libraries work
    Check(check::Args),
    /// Print the JSON Schema of the report
    Schema,
}

/// Runs the `gpudiag` command with this process's arguments.
pub fn main() -> ExitCode {
    report_own_panics();
    let result = match Cli::parse().command {
        Command::Explain(args) => explain::main(args),
        Command::EnvReport(args) => env_report::main(args),
        Command::Check(args) => check::main(args),
        Command::Schema => output::print(&crate::render::schema()).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(COULD_NOT_TRY)
    })
}

fn report_own_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let stack = backtrace::Backtrace::new();
        output::tell(&format!(
            "gpudiag {} has a bug; please report it with this text.\n{panic}\n{stack:?}",
            env!("CARGO_PKG_VERSION")
        ));
    }));
}
