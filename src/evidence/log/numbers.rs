//! Errors that are printed as a bare number, whose meaning depends on the library's version.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;
use crate::codes::{self, Code, Library};

/// A library or one of its functions, then a word for failing, then the number.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?<who>(?i-u:cudnn|cublas|cufft|cusolver|cusparse|curand|nccl|nvml|cuda|curesult|gpuassert)\w*|\bcu[A-Z]\w+)",
        r"(?:\([^()]*\))?(?: [^=]{0,50}?|[:,] ?| file=\S+ line=\d+ )??",
        r"(?i-u:err(?:or)?(?:_t)?|fail(?:ed|ure)|status|returned|code|result)",
        r"(?i-u: with| code| status| error| number| no\.?| is| was)*",
        r"[ :=#(\[]{1,4}(?<number>0x[0-9a-fA-F]{1,4}|\d{1,4})(?:[)\],;!]|[.:]? *$|[.:]? [^a-z0-9]|: | ?(?:at|in|on|from|while|when|during|after|for)\b)",
    ))
});
/// glog's `Check failed: status == CUDNN_STATUS_SUCCESS (8 vs. 0)`.
static COMPARED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?<who>cudaSuccess|CU[A-Z]+(?:_STATUS)?_SUCCESS|ncclSuccess).{0,80}?\((?:0 vs\. )?(?<number>[1-9]\d{0,3})(?: vs\. 0)?\)",
    )
});
/// A launcher's exit code, a count, a setting or a measurement is not a status, and cuDNN's frontend
/// numbers its errors in its own way.
static NO_STATUS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"exit|return code|ecc|signal|cudnn_fe|\bhttp|(?:de|en|op|uni)code\W+\d",
        r"|\b(?:max\w*|mean|abs|absolute|rel|relative|avg)[ _]err",
    ))
});
/// A program that compares the GPU with the CPU prints its own values so.
static OWN_RESULT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:cu(?:da|dnn|blas|fft|solver|sparse|rand)|nccl)(?:_|\b).*result\W+\d")
});
static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:libcudart\.so\.|cuda[- /]?v?|cuda (?:runtime|toolkit)(?: version)?[ :=]+)(\d\d?)\.(\d)",
    )
});

/// What a number was taken to mean.
pub struct Decoded {
    pub code: Option<&'static Code>,
    pub how: String,
    pub start: usize,
}

/// Whether a line, in lower case, names a CUDA runtime from before the renumbering in 10.1.
pub fn old_runtime(lower: &str) -> Option<bool> {
    let found = VERSION.captures(lower)?;
    Some((found[1].parse::<u32>().ok()?, found[2].parse::<u32>().ok()?) < (10, 1))
}

pub fn decode(text: &str, old_runtime: Option<bool>) -> Option<Decoded> {
    if !NUMBER.is_match(text) && !COMPARED.is_match(text) {
        return None;
    }
    let found = COMPARED.captures(text).or_else(|| NUMBER.captures(text))?;
    let number = match found["number"].strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok()?,
        None => found["number"].parse().ok()?,
    };
    let (words, line) = (found[0].to_ascii_lowercase(), text.to_ascii_lowercase());
    let says_failure = line.contains("err") || line.contains("fail");
    if number == 0 || NO_STATUS.is_match(&words) || OWN_RESULT.is_match(&words) && !says_failure {
        return None;
    }
    let who = found["who"].to_ascii_lowercase();
    let library = (4..=8).find_map(|length| Library::called(who.get(..length)?));
    let (code, how) = match library {
        Some(Library::Cuda) if !found["who"].starts_with("CUDA_SUCCESS") => {
            runtime(number, old_runtime.or(text.contains("THCudaCheck").then_some(number < 100)))
        }
        None if who.starts_with("gpu") => runtime(number, old_runtime),
        Some(Library::Cudnn | Library::Cudnn8) if number < 1000 => {
            plainly(Library::Cudnn8, number, " up to version 8")
        }
        Some(Library::Cudnn) => plainly(Library::Cudnn, number, " 9"),
        library => plainly(library.unwrap_or(Library::Cuda), number, ""),
    };
    Some(Decoded { code, how, start: found.get(0)?.start() })
}

fn plainly(library: Library, number: u32, version: &str) -> (Option<&'static Code>, String) {
    let code = codes::numbered(library, number);
    let meaning = code.map_or("no code that gpudiag knows", |code| code.name);
    (code, format!("in {}{version}, {number} is {meaning}", library.title()))
}

fn runtime(number: u32, old_runtime: Option<bool>) -> (Option<&'static Code>, String) {
    let old = codes::all().iter().find(|code| code.old_number == Some(number));
    // The profiler's codes have not been returned since CUDA 5.
    let new = codes::numbered(Library::Cuda, number).filter(|code| !code.name.contains("Profiler"));
    match (old, new, old_runtime) {
        (Some(old), new, Some(true)) | (Some(old), new @ None, _) if new != Some(old) => {
            (Some(old), format!("up to CUDA 10.0, {number} is {}", old.name))
        }
        (Some(old), Some(new), None) if old != new => {
            let how = format!(
                "{number} is {} from CUDA 10.1 and was {} before; the log gives no version",
                new.name, old.name
            );
            // Only 4 was common under both numberings.
            ((number != 4).then_some(new), how)
        }
        _ => plainly(Library::Cuda, number, ""),
    }
}
