//! Takes off a line what terminals, launchers, loggers and editors put on it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// Colour codes, also where the escape character was spelled out or lost.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:\x1b|\^\[|\\u001b|\\x1b|\\033|\\e|#033|␛|←|\u{fffd})\[[0-9;?]*[A-Za-z]",
        r"|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[(=>]B?|\[[01];\d\d?(?:;\d+)*m|\[0m",
    ))
});

static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // torchrun, mpirun, srun --label, and the tags of Ray and vLLM.
        r"\[(?:rank ?|default)(?<rank>\d+)\]:",
        r"\[\d+,(?<mpi>\d+)\]<std(?:out|err)>:",
        r" {0,3}(?<task>\d{1,4}):(?: |$)",
        r"\((?<tag>[^()]{0,80}pid=\d+[^()]{0,60})\)",
        // vLLM's logger, syslog, time stamps, dmesg, docker compose, pytest and quoted mail.
        r"(?:ERROR|INFO|WARNING|DEBUG|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d \[?[\w./]+:\d+\]",
        r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ [^ :]+:",
        r"\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?(?: std(?:out|err) [FP])?",
        r"\[\d{4}-\d\d-\d\d \d\d:\d\d\]",
        r"\[\d\d:\d\d:\d\d(?:\.\d+)?\]|\[ *\d+\.\d{6}\]|\[(?:\w{3} ){2}[ \d]\d [\d:]{8} \d{4}\]",
        r"[a-z][\w.-]*[-_]\d+ +\|",
        r"E {2}|>(?: |$)",
    ];
    pattern(&format!("^(?:{}) ?", forms.join("|")))
});

/// tqdm leaves its line open, so the next message is glued to it.
static PROGRESS_BAR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[^|]{0,80}\d%\|[^|]*\| *\S+ \[[^\]]*\])+"));

static RANK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\[(?:[^\[\]]{0,60} )?[Rr]ank[ :=]{0,2}(\d+)\]|^\S*Worker_?TP(\d+) ")
});

pub struct Cleaned {
    pub text: String,
    pub rank: Option<u32>,
    /// Slurm's label, which is the rank unless a launcher runs several in one task.
    pub task: Option<u32>,
    /// The prefix that tells one process's lines from another's.
    pub writer: String,
    /// The prefix that was removed marks a warning.
    pub warning: bool,
}

pub fn clean(raw: &[u8]) -> Cleaned {
    let decoded = String::from_utf8_lossy(raw);
    let uncoloured = ESCAPES.replace_all(&decoded, "");
    let plain = plain(&uncoloured);
    let mut rest = plain.trim_end();
    if let Some(bar) = PROGRESS_BAR.find(rest).filter(|bar| bar.end() < rest.len()) {
        rest = &rest[bar.end()..];
    }
    let (mut rank, mut task, mut writer, mut warning) = (None, None, String::new(), false);
    while let Some(prefix) = PREFIX.captures(rest) {
        let number = |name| prefix.name(name).and_then(|digits| digits.as_str().parse().ok());
        rank = number("rank").or(number("mpi")).or(rank);
        task = task.or(number("task"));
        if let Some(tag) = ["rank", "mpi", "task", "tag"].iter().find_map(|name| prefix.name(name))
        {
            rank = rank.or_else(|| rank_in(tag.as_str()));
            writer = writer + tag.as_str() + " ";
        }
        warning |= prefix[0].starts_with("WARNING");
        rest = &rest[prefix[0].len()..];
    }
    let rank = rank.or_else(|| rank_in(rest));
    // The sanitizer writes its report into whatever line the program has left open.
    if let Some(at) = rest.find("========= Invalid __") {
        rest = &rest[at..];
    }
    Cleaned { text: rest.to_owned(), rank, task, writer, warning }
}

fn rank_in(text: &str) -> Option<u32> {
    let found = RANK.captures(text)?;
    found.get(1).or(found.get(2))?.as_str().parse().ok()
}

/// Straightens quotes and spaces, and drops what cannot be seen.
fn plain(text: &str) -> Cow<'_, str> {
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return Cow::Borrowed(text);
    }
    let straightened = text.chars().filter_map(|character| match character {
        '“' | '”' | '„' => Some('"'),
        '‘' | '’' => Some('\''),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{feff}' | '\u{200b}'..='\u{200f}' => None,
        _ if character.is_whitespace() => Some(' '),
        _ if character.is_control() => None,
        _ => Some(character),
    });
    Cow::Owned(straightened.collect())
}

/// At most `limit` bytes of `text`, from a little before `focus` if not all of it fits.
pub fn excerpt(text: &str, focus: usize, limit: usize) -> &str {
    let boundary = |at: usize| (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at));
    let start = if focus < limit / 2 || text.len() <= limit { 0 } else { focus - limit / 4 };
    text[boundary(start).unwrap_or(0)..boundary(start + limit).unwrap_or(0)].trim()
}
