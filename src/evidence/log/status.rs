//! Finds a GPU error in one line: by its name, by its message, or by its number.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

use super::{numbers, pattern, table};
use crate::codes::{self, Library};

static OTHER_WORDINGS: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| table(include_str!("wordings.toml")));

/// CUDA's messages that nothing else prints, though they are short.
const SHORT_BUT_DISTINCT: [&str; 7] = [
    "driver shutting down",
    "invalid device function",
    "invalid device ordinal",
    "invalid device symbol",
    "unspecified launch failure",
    "device-side assert triggered",
    "invalid resource handle",
];

struct Message {
    text: String,
    name: &'static str,
    library: Library,
    /// Other software prints it too, so the line must also name the library.
    common: bool,
}

static MESSAGES: LazyLock<Vec<Message>> = LazyLock::new(|| {
    let other = OTHER_WORDINGS.iter().map(|(text, name)| Message {
        text: text.to_owned(),
        name,
        library: Library::Cuda,
        common: false,
    });
    let printed = [Library::Cuda, Library::Nccl, Library::Nvml];
    let codes =
        codes::all().iter().filter(|code| code.number != 0 && printed.contains(&code.library));
    let official = codes.map(|code| Message {
        text: code.text.trim_end_matches('.').to_ascii_lowercase(),
        name: code.name,
        library: code.library,
        common: code.library != Library::Cuda
            || code.text.len() < 28 && !SHORT_BUT_DISTINCT.contains(&code.text),
    });
    other.chain(official).collect()
});

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let texts = MESSAGES.iter().map(|message| &message.text);
    AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts).expect("it is small")
});

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(?:cudaError[A-Z]\w+|(?:CUDA|NVML|NVRTC)_ERROR_[A-Z_]+|CU[A-Z]+_STATUS_[A-Z_]+",
        r"|CUFFT_[A-Z_]+|nccl[A-Z]\w+|NVMLError_\w+)",
    ))
});
static XID: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bXid(?: \([^)]*\):|:)? (\d{1,3})\b"));
/// A word that names CUDA, unless it is part of the path of something other than a CUDA source.
static ABOUT_CUDA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^| )[^ /]*(?:(?i-u:cuda|gpu|kernel launch|thrust|cupy)|\bcu[A-Z])[^ /]*(?: |$)|\.cuh?\b",
    )
});
static UNNAMED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:cuda|cudnn|cublas|cufft|cusolver|nccl)(?: runtime| driver)? (?:error|failure) ?: *[a-z]",
    )
});
/// Statuses that report progress, and lines that compare with a status or explain one.
static NO_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)error ?: *(?:no error|none|cudaSuccess|success|false)|^ *(?:#define|case|if|elif|except|return) |::test\w*\[[ -~]*\] (?:PASSED|SKIPPED|XFAIL)",
    )
});

/// A GPU error in a line.
pub struct Found {
    pub name: Option<String>,
    pub decoded: Option<String>,
    /// Where in the line it is.
    pub start: usize,
}

pub fn find(text: &str, lower: &str, old_runtime: Option<bool>) -> Option<Found> {
    let named = |(name, start): (String, usize)| Found { name: Some(name), decoded: None, start };
    let found = match (by_xid(text).or_else(|| by_name(text)), by_message(text, lower)) {
        // NCCL and cuDNN wrap the CUDA error that they met.
        (Some(name), Some(message))
            if !name.0.starts_with(['c', 'X'])
                && message.0.starts_with("cuda")
                && codes::poisons_context(&message.0) =>
        {
            named(message)
        }
        (Some(found), _) | (None, Some(found)) => named(found),
        (None, None) => match numbers::decode(text, old_runtime) {
            Some(number) => Found {
                name: number.code.map(|code| code.name.to_owned()),
                decoded: Some(number.how),
                start: number.start,
            },
            None => Found { name: None, decoded: None, start: UNNAMED.find(text)?.start() },
        },
    };
    (!NO_FAILURE.is_match(text)).then_some(found)
}

fn by_xid(text: &str) -> Option<(String, usize)> {
    // A clean-up names the Xid that caused it, whose own line may be gone.
    let caused_by = text.find("caused by previous Xid").unwrap_or(0);
    let found = XID.captures_at(text, caused_by)?;
    Some((format!("Xid {}", &found[1]), found.get(0)?.start()))
}

fn by_name(text: &str) -> Option<(String, usize)> {
    // A failed check prints the statuses that it would have allowed.
    let compared = |word: &regex::Match<'_>| {
        ["==", "!="].iter().any(|sign| text[..word.start()].trim_end().ends_with(sign))
    };
    NAME.find_iter(text).filter(|word| !compared(word)).find_map(|word| {
        let name = match (codes::named(word.as_str()), word.as_str().strip_prefix("NVMLError_")) {
            (Some(code), _) if code.number == 0 || code.name == "ncclInProgress" => return None,
            (Some(code), _) => code.name,
            (None, Some(class)) => {
                let plain = |name: &str| name.trim_start_matches("NVML_ERROR_").replace('_', "");
                let mut nvml = codes::all().iter().filter(|code| code.library == Library::Nvml);
                nvml.find(|code| plain(code.name).eq_ignore_ascii_case(class))?.name
            }
            // A status from a newer library than the tables know.
            (None, None) if word.as_str().contains("_STATUS_") => word.as_str(),
            (None, None)
                if word.as_str().starts_with("CUDA_ERROR_") && text.contains(": CUDA_") =>
            {
                word.as_str()
            }
            (None, None) => return None,
        };
        (!name.ends_with("_SUCCESS")).then(|| (name.to_owned(), word.start()))
    })
}

fn by_message(text: &str, lower: &str) -> Option<(String, usize)> {
    FINDER.find_iter(lower).find_map(|found| {
        let words = &lower[found.range()];
        let as_printed = text[found.range()].starts_with(|first: char| first.is_lowercase());
        let (before, after) = (lower[..found.start()].trim_end(), &lower[found.end()..]);
        // A common phrase is a status where it stands as one, and not inside a sentence.
        let set_apart = !after.starts_with(|next: char| next.is_alphanumeric() || next == '_')
            && (before.ends_with(|last: char| !last.is_alphabetic() && last != '_')
                || ["error", "failed", "failure", "with", "cuda"]
                    .iter()
                    .any(|w| before.ends_with(w)));
        let fits = |message: &&Message| match message.library {
            _ if !message.common => true,
            Library::Nccl => {
                set_apart && lower.contains("nccl") && !lower.contains("cuda failure") && as_printed
            }
            Library::Nvml => {
                set_apart
                    && (lower.contains("nvml") || lower.contains("device handle for gpu"))
                    && ["error", "fail", "unable", "not", "mismatch"]
                        .iter()
                        .any(|w| lower.contains(w))
            }
            // errno's messages start with a capital, and CUDA's do not.
            _ => {
                set_apart
                    && (as_printed || before.ends_with("cuda error:"))
                    && ABOUT_CUDA.is_match(text)
            }
        };
        let same_words = MESSAGES.iter().filter(|message| message.text == words);
        let mut fitting = same_words.filter(fits);
        let first = fitting.next()?;
        let own = fitting.find(|other| other.library != Library::Cuda && !lower.contains("cuda"));
        Some((own.unwrap_or(first).name.to_owned(), found.start()))
    })
}
