//! Ties a program's failure to one of its failed calls.
//!
//! Healthy programs make calls that fail all the time, so a failed call is the fault only if the
//! program names its error, or stops right after it.

use super::view::{self, View};
use crate::codes;
use crate::diagnosis::own_code::OwnCode;
use crate::evidence::calls::Library;
use crate::evidence::log::{Log, LoggedError};
use crate::evidence::run::Run;
use crate::evidence::run::manifest::Exit;
use crate::evidence::run::process::{Failure, Process};
use crate::report::Frame;

const SIGABRT: i32 = 6;
/// An error that is printed, not raised, counts among a program's last words within this many lines.
const LAST_LINES: u64 = 25;
const STOPS_WITHIN_MS: u64 = 3000;
const SHUTTING_DOWN: u32 = 4;
const CAPTURE_INVALIDATED: u32 = 901;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    /// The program's output names the error.
    Named,
    /// The program failed without saying why, and did no GPU work after the call.
    Last,
    /// The program failed without saying why, and this launch of its own never ran.
    Refused,
}

pub enum Found<'a> {
    Failure(&'a Process, &'a Failure, Tie),
    /// The errors in the output are ones that the program got over.
    Handled,
    Nothing,
}

pub fn find<'a>(run: &'a Run, own: &'a OwnCode, log: &Log, output_names_error: bool) -> Found<'a> {
    let uncaught = log.exception.as_ref().filter(|exception| !exception.handled);
    let last_line = log.lines.last().map_or(0, |line| line.at);
    let is_final = |error: &LoggedError| match uncaught {
        Some(uncaught) => {
            log.errors.iter().any(|last| last.at == uncaught.at && last.name == error.name)
                || error.raised && error.rank.is_some()
        }
        None => error.raised || error.at + LAST_LINES >= last_line,
    };
    let (mut handled, mut unexplained) = (false, false);
    for error in log.errors.iter().filter(|error| !error.harmless) {
        let fitting = run
            .processes
            .iter()
            .filter_map(|process| Some((process, behind(View { process, own }, error)?)));
        match fitting.min_by_key(|(_, failure)| failure.call.ms) {
            Some((process, failure))
                if is_final(error)
                    || failure.launches == process.launches
                        && (error.raised || uncaught.is_none()) =>
            {
                return Found::Failure(process, root_of(process, failure), Tie::Named);
            }
            Some(_) => handled = true,
            None => unexplained |= is_final(error),
        }
    }
    if handled && !unexplained {
        return Found::Handled;
    }
    let gave_up = matches!(run.manifest.exit, Some(Exit::Code(_) | Exit::Signal(SIGABRT)));
    if output_names_error || uncaught.is_some() || !gave_up {
        return Found::Nothing;
    }
    let unspoken = run.processes.iter().filter_map(|process| unspoken(run, process));
    unspoken
        .min_by_key(|(_, failure, _)| failure.call.ms)
        .map_or(Found::Nothing, |(process, failure, tie)| Found::Failure(process, failure, tie))
}

/// The last failed call that this line of output can be about.
fn behind<'a>(view: View<'a>, error: &LoggedError) -> Option<&'a Failure> {
    let process = view.process;
    if error.rank.zip(process.rank).is_some_and(|(said, own)| said != own) {
        return None;
    }
    let is_traceback = error.stack.iter().any(|frame| frame.function.is_some());
    let same_line = |a: &Frame, b: &Frame| a.line.is_some() && a.place() == b.place();
    let at_place = |failure: &&Failure| {
        view.location(&failure.call)
            .is_some_and(|place| error.stack.iter().any(|frame| same_line(frame, &place)))
    };
    let is_named =
        |failure: &&Failure| error.name.as_deref().is_some_and(|name| is_same_error(failure, name));
    let named = process
        .failures
        .iter()
        .rev()
        .filter(is_named)
        .filter(|failure| !is_clean_up(view, failure));
    // A refused launch is reported by whoever checks next. Other errors come out where they arise.
    let may_travel = |failure: &&Failure| {
        !is_traceback
            || failure.call.python == 0 && failure.call.backward == 0
            || is_launch_error(failure)
    };
    // Frameworks also reword a library's status, as in "unable to find an engine".
    let reworded = process.failures.iter().rev().filter(|failure| {
        failure.library != Library::Driver
            && failure.launches == process.launches
            && is_traceback
            && error.raised
            && error.name.is_none()
    });
    named
        .clone()
        .find(at_place)
        .or_else(|| named.clone().find(may_travel))
        .or_else(|| reworded.clone().find(at_place))
}

/// At every exit, the libraries' own destructors find the driver already gone.
fn is_clean_up(view: View<'_>, failure: &Failure) -> bool {
    let stack = view.stack(&failure.call);
    let inside_exit = stack.iter().position(view::is_exiting).unwrap_or(stack.len());
    failure.library == Library::Driver
        && failure.code == SHUTTING_DOWN
        && view.own.location(&stack[..inside_exit]).is_none()
}

fn is_launch_error(failure: &Failure) -> bool {
    failure.library == Library::Driver
        && (failure.work.is_some() || matches!(failure.code, 200..=222 | 900..=908))
}

fn is_same_error(failure: &Failure, name: &str) -> bool {
    let own = view::status(failure).name;
    // The runtime has names of its own for what the driver says of a launch.
    let aliases: &[&str] = match (failure.library, failure.code) {
        (Library::Driver, 1) if failure.work.is_some() => &["cudaErrorInvalidConfiguration"],
        (Library::Driver, 209 | 500) => &["cudaErrorInvalidDeviceFunction"],
        _ => &[],
    };
    codes::family(&own) == codes::family(name) || aliases.contains(&name)
}

/// A capture that ends in failure was broken by an earlier call.
fn root_of<'a>(process: &'a Process, failure: &'a Failure) -> &'a Failure {
    let broke_capture = |earlier: &&Failure| {
        earlier.library == Library::Driver
            && matches!(earlier.code, 900 | 902..=908)
            && earlier.call.tick < failure.call.tick
    };
    let invalidated = failure.library == Library::Driver && failure.code == CAPTURE_INVALIDATED;
    process.failures.iter().rfind(broke_capture).filter(|_| invalidated).unwrap_or(failure)
}

fn unspoken<'a>(run: &Run, process: &'a Process) -> Option<(&'a Process, &'a Failure, Tie)> {
    let own_calls = || {
        process.failures.iter().rev().filter(|failure| {
            !failure.call.in_library && failure.code != SHUTTING_DOWN
                || failure.library != Library::Driver
        })
    };
    let ended = process
        .crash
        .as_ref()
        .map(|crash| crash.call.ms)
        .or(process.ended_ms)
        .unwrap_or(run.manifest.elapsed_ms);
    // Frameworks try things out, and expect some to fail.
    let last = own_calls().find(|failure| matters(failure)).filter(|failure| {
        failure.launches == process.launches
            && failure.call.python == 0
            && ended.saturating_sub(failure.call.ms) < STOPS_WITHIN_MS
    });
    let refused =
        || own_calls().rfind(|failure| failure.call.python == 0 && is_refused_launch(failure));
    last.map(|failure| (process, failure, Tie::Last))
        .or_else(|| Some((process, refused()?, Tie::Refused)))
}

pub fn is_refused_launch(failure: &Failure) -> bool {
    !failure.echo
        && !failure.call.in_library
        && failure.work.as_ref().is_some_and(|work| work.launch.is_some())
}

/// Whether a program that made this call cannot do without it.
fn matters(failure: &Failure) -> bool {
    let api = &*failure.call.api;
    match failure.library {
        Library::Driver => {
            failure.work.is_some()
                || !failure.targets.is_empty()
                || ["cuInit", "cuMemAlloc", "cuMemFree", "cuMemCreate", "cuStreamEndCapture"]
                    .iter()
                    .any(|start| api.starts_with(start))
        }
        _ => !["Finalize", "Get", "Find"].iter().any(|part| api.contains(part)),
    }
}
