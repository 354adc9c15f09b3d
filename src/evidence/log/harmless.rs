//! Tells the errors that healthy programs print from those that matter.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::{LineKind, Log, pattern};
use crate::codes::{self, XidClass};

/// How many lines after an error the program may say that it carries on.
const RECOVERY_WITHIN: u64 = 8;

/// Messages of healthy programs, in lower case, and why each does no harm.
#[rustfmt::skip]
const NOISE: [(&str, &str); 17] = [
    ("unable to register cu[a-z]+ factory|computation placer already registered",
     "TensorFlow or XLA registers its plugins twice; the first copy is used"),
    ("plan failed with (?:a cudnnexception|an outofmemoryerror)",
     "PyTorch tries another cuDNN plan when one is refused"),
    ("the caller indicates that this is not a failure|garbage collection: deallocate free memory",
     "the allocator found less scratch memory than it wanted, which only costs speed"),
    (r"failed to allocate [0-9.]+ ?[kmg]i?b? \([0-9]+ ?b(?:ytes)?\) from device",
     "TensorFlow and XLA ask for less memory until the request fits"),
    ("unable to initialize backend .(?:tpu|rocm|plugin|metal|iree)|libtpu",
     "JAX looks for every kind of accelerator"),
    ("tf-trt warning|could not load dynamic library .libnvinfer|cannot dlopen some tensorrt",
     "TensorRT is optional"),
    ("numa node read from sysfs|could not open file to read numa node",
     "the machine gives no NUMA node for the GPU, so node 0 is assumed"),
    ("nccl info|nccl warn (?:net/ib|failed to open libibverbs|net/plugin|net/ofi)[^a-z]*(?:no device|$)",
     "NCCL reports each transport and plugin that it tries"),
    (r"destroy_process_group\(\) was not called|process group has not been destroyed",
     "the program left without closing its process group"),
    ("can.t initialize nvml",
     "PyTorch counts the GPUs through CUDA when NVML does not answer"),
    ("(?:cudaerror|cuda_error_)(?:not_?ready|peer_?access_?already)|peer access is already enabled|: device not ready",
     "this status answers a question and is no failure"),
    ("(?:cudaerror|cuda_error_)not_?found.*cugetprocaddress|cugetprocaddress.*not.?found",
     "the CUDA runtime asks the driver for functions that it can do without"),
    ("attempting to run cublas, but there was no current cuda context",
     "PyTorch sets the context itself and carries on"),
    ("out of resource.*(?:skip|ignor)|runtime error during autotuning|ignoring this choice|autotun[a-z]* .*(?:skipp|prun)",
     "an autotuner drops the configurations that do not fit"),
    ("local rendezvous is aborting with status: out_of_range",
     "TensorFlow reached the end of a dataset"),
    ("trying algorithm .* is taking a while|delay kernel timed out",
     "XLA is timing its algorithms"),
    ("nvrm: loading nvidia|module verification failed|module license .nvidia. taints",
     "the NVIDIA kernel module says this whenever it loads"),
];

static NOISES: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(NOISE.map(|noise| noise.0)).expect("the patterns are valid"));
static BOILERPLATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^ *(?:cuda kernel errors might be async|for debugging consider passing|search for .cudaerror",
        r"|compile with .?torch_use_cuda_dsa|device-side assertions were explicitly omitted)",
    ))
});
static WARNING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"Warning\b|\b(?:WARNING|warning|WARN|warn)\b|^\[?W\d{3,4} |^W \S+\]|\[W[\] :]")
});
static RECOVERY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(?:retry(?:ing)?\b|trying (?:again|a |an|batch|with|smaller|next)|fall(?:ing|s)? ?back|skipp(?:ing|ed)\b",
        r"|carrying on|continuing|recover(?:ed|ing)|(?:reducing|halving|lowering|decreasing) |backing off",
        r"|caught\b.{0,20}\b(?:oom|out of memory)|as expected|\(expected\)|ignor(?:ing|ed)\b[^ ]|handled\b)",
    ))
});
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(?:step|epoch|iter\w*|loss|accuracy|saved|done|finished|completed?|passed|listening|it/s|succe\w+|wrote|written|ok)\b",
    )
});
static DEATH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"core dumped|^aborted|segmentation fault|^killed|terminate called|fatal python error|panicked at",
        r"|exited with (?:exit )?(?:code|status) [1-9]|exit ?(?:code|status):? +-?[1-9]|giving up|\*\*\* .*error [1-9]",
    ))
});

/// What kind of message a line, in lower case, is.
pub fn kind(lower: &str) -> LineKind {
    if BOILERPLATE.is_match(lower) {
        return LineKind::Boilerplate;
    }
    match NOISES.is_match(lower).then(|| NOISES.matches(lower).into_iter().next()).flatten() {
        Some(index) => LineKind::Noise(NOISE[index].1),
        None => LineKind::Message,
    }
}

/// Whether the line is marked as a warning. NCCL and cuda-gdb mark their errors that way.
pub fn is_warning(text: &str) -> bool {
    WARNING.is_match(text) && !text.contains("NCCL WARN") && !text.contains("Cuda API error")
}

/// Whether the line, in lower case, says that a process died.
pub fn is_death(lower: &str) -> bool {
    DEATH.is_match(lower)
}

/// Whether a program can go on using the GPU after this error.
pub fn is_survivable(name: Option<&str>) -> bool {
    const GPU_UNUSABLE: [&str; 11] = [
        "cudaErrorNoDevice",
        "cudaErrorInsufficientDriver",
        "cudaErrorSystemDriverMismatch",
        "cudaErrorCompatNotSupportedOnDevice",
        "cudaErrorSystemNotReady",
        "cudaErrorStubLibrary",
        "cudaErrorInitializationError",
        "cudaErrorDevicesUnavailable",
        "cudaErrorUnknown",
        "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
        "NVML_ERROR_GPU_IS_LOST",
    ];
    name.is_none_or(|name| {
        !codes::poisons_context(name) && !GPU_UNUSABLE.contains(&name) && !name.starts_with("Xid")
    })
}

/// Marks what the program got over, which only the lines that follow can tell.
pub fn mark_recoveries(log: &mut Log) {
    let messages = || {
        let said = log
            .lines
            .iter()
            .filter(|line| matches!(line.kind, LineKind::Message | LineKind::Warning));
        said.map(|line| (line.at, line.text.to_ascii_lowercase()))
    };
    let last_death = log.lines.iter().rfind(|line| line.is_death()).map(|line| line.at);
    let last_raised = log.exceptions.iter().rfind(|exception| !exception.handled).map(|e| e.at);
    let last_failure = last_death.max(last_raised).unwrap_or(0);
    let last_error = log.errors.last().map_or(0, |error| error.at);
    let last_line = log.lines.last().map_or(0, |line| line.at);
    let recoveries =
        messages().filter(|(_, text)| RECOVERY.is_match(text) && !text.contains("cpu"));
    let recoveries: Vec<u64> = recoveries.map(|(at, _)| at).collect();
    let progress =
        messages().filter(|(at, text)| *at > last_error && PROGRESS.is_match(text)).count();
    let recovered = |at: u64, raised: bool| {
        // An exception's own message may advise a retry, which says nothing of what happened.
        let near = at + u64::from(raised)..=at + RECOVERY_WITHIN;
        // With its traceback, a caught exception can take many lines to follow the words about it.
        let announced = raised
            && progress > 0
            && recoveries.iter().any(|said| (at.saturating_sub(60)..at).contains(said));
        let said = recoveries.iter().any(|said| near.contains(said) && *said < last_line);
        (said || announced)
            && last_death.is_none_or(|death| death < at)
            && (last_failure <= at || progress > 0 && last_failure <= last_error)
    };
    for error in &mut log.errors {
        let name = error.name.as_deref();
        let xid = name.and_then(|name| name.strip_prefix("Xid ")?.parse().ok());
        let clean_up = xid.and_then(codes::xid).is_some_and(|xid| xid.class == XidClass::FollowOn);
        // Libraries probe with these two, and take another way without saying so.
        let probe = name.is_some_and(|name| {
            name.contains("STATUS_NOT_SUPPORTED") || name == "cudaErrorMemoryAllocation"
        });
        let lines_needed = if error.text.contains("; Reason:") {
            1
        } else if probe {
            2
        } else {
            usize::MAX
        };
        let went_on = !error.raised && last_failure == 0 && progress >= lines_needed;
        error.harmless |=
            clean_up || went_on || is_survivable(name) && recovered(error.at, error.raised);
    }
    for exception in &mut log.exceptions {
        let fatal = log.errors.iter().any(|error| error.at == exception.at && !error.harmless);
        exception.handled |= !fatal && recovered(exception.at, true);
    }
}
