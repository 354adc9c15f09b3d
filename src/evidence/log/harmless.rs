//! Tells the errors that healthy programs print from those that matter.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::{LineKind, pattern};
use crate::codes;

/// Messages of healthy programs, in lower case, and why each does no harm.
#[rustfmt::skip]
const NOISE: [(&str, &str); 19] = [
    ("ggml_cuda_host_malloc: .*failed to allocate|warning: failed to allocate .* of pinned memory",
     "llama.cpp uses ordinary memory when it cannot pin any"),
    ("program hit cuda_error_invalid_context.*cuctxget",
     "libraries ask for the current context to learn whether there is one"),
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
    ("out of resource.*(?:skip|ignor)|select_algorithm.*out of resource|runtime error during autotuning|ignoring this choice|autotun[a-z]* .*(?:skipp|prun)",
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
    const GPU_UNUSABLE: [&str; 15] = [
        "cudaErrorNoKernelImageForDevice",
        "cudaErrorUnsupportedPtxVersion",
        "cudaErrorCudartUnloading",
        "cudaErrorContextIsDestroyed",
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
