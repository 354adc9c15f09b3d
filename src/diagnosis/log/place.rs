//! Where the error came out, and whether that is where it arose.

use super::asserts;
use super::search::{Pattern, find, shorten, without_logger};
use super::usual::{self, Place};
use crate::codes;
use crate::diagnosis::names;
use crate::diagnosis::own_code::OwnCode;
use crate::evidence::log::{DeviceAssert, Line, Log, LoggedError};
use crate::report::{Certainty, Fault, Frame};

const NATIVE_FRAMES_SHOWN: usize = 4;
/// How far from a message the traceback that goes with it may end.
const TRACEBACK_WITHIN: u64 = 100;

/// The fault that a logged error stands for.
pub fn of_error(log: &Log, error: &LoggedError) -> Fault {
    let name = error.name.as_deref().unwrap_or_default();
    let message = codes::named(name)
        .map_or_else(|| shorten(without_logger(&error.text)), |code| code.text.to_owned());
    let mut fault = Fault {
        error: error.name.clone(),
        message: Some(message),
        rank: error.rank,
        ..Fault::default()
    };
    fault.evidence.extend(error.decoded.clone());
    let stack = stack_of(log, error);
    // XLA runs whole programs behind Python's back, so even its refusals come out late.
    let deferred = log
        .exceptions
        .iter()
        .any(|e| e.text.contains("XlaRuntimeError") || e.text.contains("JaxRuntimeError"));
    let trust = usual::of(name).place.map(|place| if deferred { Place::Likely } else { place });
    match trust {
        Some(trust) => {
            locate(&mut fault, stack, trust);
            fault.site.api = api(&error.text);
        }
        None if codes::poisons_context(name) => surface(log, &mut fault, stack, true),
        None => surface(log, &mut fault, stack, false),
    }
    fault.evidence.extend(native_stack(log, error));
    fault
}

/// The fault that a failed assert stands for.
pub fn of_assert(log: &Log, assert: &DeviceAssert, error: Option<&LoggedError>) -> Fault {
    let status = codes::driver(710);
    let rank = assert.rank.or(error.and_then(|error| error.rank));
    let mut fault =
        Fault { error: Some(status.name), message: Some(status.text), rank, ..Fault::default() };
    fault.site.kernel = asserts::kernel(assert);
    surface(log, &mut fault, error.map(|error| stack_of(log, error)).unwrap_or_default(), true);
    fault
}

/// The fault that a message with no error code stands for.
pub fn of_message(log: &Log, line: &Line) -> Fault {
    let message = Some(shorten(without_logger(&line.text)));
    let mut fault = Fault { message, rank: line.rank, ..Fault::default() };
    if let Some(exception) = log.exceptions.iter().find(|exception| exception.at == line.at) {
        locate(&mut fault, exception.stack.clone(), Place::Exact);
    }
    fault
}

/// The user's stack where the error came out. Frameworks often log it first and raise it later.
fn stack_of(log: &Log, error: &LoggedError) -> Vec<Frame> {
    let same = log.errors.iter().filter(|other| {
        other.name == error.name && other.rank == error.rank && other.at >= error.at
    });
    let raised = log.exceptions.iter().find(|exception| {
        (error.at..error.at + TRACEBACK_WITHIN).contains(&exception.at)
            && exception.rank == error.rank
            && !exception.handled
    });
    let is_python = |stack: &&Vec<Frame>| {
        stack.iter().any(|frame| frame.function.is_some() || frame.source.is_some())
    };
    let stacks = || same.clone().map(|other| &other.stack);
    let best = stacks().find(is_python).or(stacks().find(|stack| !stack.is_empty()));
    let raised = raised.map(|exception| &exception.stack).filter(|_| best.is_none());
    best.or(raised).cloned().unwrap_or_default()
}

fn own_frame(stack: &[Frame]) -> Option<Frame> {
    OwnCode::default().location(stack).or_else(|| stack.first().cloned())
}

fn locate(fault: &mut Fault, stack: Vec<Frame>, trust: Place) {
    let Some(location) = own_frame(&stack) else { return };
    fault.site.location = Some(location);
    fault.site.stack = stack;
    fault.evidence.push(match trust {
        Place::Exact => {
            fault.certainty = Certainty::Exact;
            "this error is raised by the call that causes it, so the place can be trusted".into()
        }
        Place::Likely => "this error does not wait on the GPU, so the place is right unless an earlier call's error went unchecked".into(),
    });
}

fn surface(log: &Log, fault: &mut Fault, stack: Vec<Frame>, from_a_kernel: bool) {
    fault.surfaced = own_frame(&stack);
    let Some(frame) = &fault.surfaced else {
        if from_a_kernel {
            fault
                .evidence
                .push("the log does not say which line launched the kernel that faulted".into());
        }
        return;
    };
    let source = frame.source.as_ref().map(|source| format!(" (`{source}`)")).unwrap_or_default();
    let place = format!("{}{source}", frame.place());
    let blocking = find(log, r"^(?:.*(?:\$|export|env|set) +)?CUDA_LAUNCH_BLOCKING ?[=:] ?1");
    fault.evidence.push(match (from_a_kernel, blocking) {
        (true, Some(line)) => format!("the error came out at {place}; {} sets CUDA_LAUNCH_BLOCKING=1, so that probably launched the kernel", log.place(line.at)),
        (true, None) => format!("the error came out at {place}, but do not trust that place: the GPU runs behind the program, so the kernel that faulted may have been launched long before"),
        (false, _) => format!("the error came out at {place}, which may only be the first call to run into the problem"),
    });
}

fn api(text: &str) -> Option<String> {
    let call = Pattern::new(r"\b(?-i)((?:cuda|cu|cudnn|cublas|cufft|nccl)[A-Z][a-z]\w+)");
    let mut calls = call.each(text).map(|[name]| name);
    calls.find(|name| {
        codes::named(name).is_none() && !name.contains("Success") && !name.contains("Error")
    })
}

/// The top of the native stack, demangled, without the frames that only report the error.
fn native_stack(log: &Log, error: &LoggedError) -> Option<String> {
    let same = log.errors.iter().filter(|other| other.name == error.name);
    let frames = same.map(|other| &other.native).find(|frames| !frames.is_empty())?;
    let reporting = Pattern::new(
        r"LogMessage|StackTrace|c10::Error|check_?(fail|impl)|backtrace|^(raise|abort|gsignal|clone)$|_abort$|terminate",
    );
    let functions = frames.iter().filter_map(|frame| frame.function.as_deref());
    let functions = functions.map(|name| names::function(name.split('(').next().unwrap_or(name)));
    let mut shown: Vec<String> =
        functions.filter(|name| !name.is_empty() && !reporting.matches(name)).collect();
    shown.dedup();
    shown.truncate(NATIVE_FRAMES_SHOWN);
    (!shown.is_empty()).then(|| format!("it came out in {}", shown.join(", called by ")))
}
