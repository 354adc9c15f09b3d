//! Python tracebacks, as the interpreter, IPython, Rich and faulthandler print them.

use std::sync::LazyLock;

use regex::Regex;

use super::clean::excerpt;
use super::native::to_frame;
use super::pattern;
use crate::evidence::frame::Frame;

const FRAMES_KEPT: usize = 100;
/// A traceback that has had this many lines that are not its own was cut short.
const STRANGERS_ALLOWED: u32 = 40;

static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"File "(?<file>[^"]+)", line (?<line>\d+)(?:,? in ?(?<function>\S*))?"#)
});
static FANCY_FRAMES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"^(?:File |│ )(?<file>\S[^│]*?):(?<line>\d+),? in (?<function>[\w.<>]+)",
        r"^(?<file>(?:Cell|Input) In ?\[\d+\])(?:, line (?<line>\d+))?(?:, in (?<function>[\w.<>]+))?",
        r"^(?<file><ipython-input-\S+>|\S+\.pyx?) in (?<function>[\w.<>]+)",
    ]
    .map(pattern)
});
static NUMBERED_SOURCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:(?<here>-+> ?|│ ❱ +)|│? +)(?<line>\d+)(?: [ │]*(?<code>.*?)[ │]*)?$")
});
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[\w.]+\.)?(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|OutOfResources)(?:: |:?$)")
});
static ANY_EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[a-z_]\w*\.)+[A-Z]\w*(?:: |:?$)|^[A-Z][a-z]+[A-Z]\w*(?:: |$)"));

/// What a line is to a traceback.
pub enum Part<'a> {
    /// A frame, or source code.
    Stack,
    /// The exception that ends it.
    End(&'a str),
    Stranger,
}

/// A traceback that is being read.
#[derive(Default)]
pub struct Traceback {
    frames: Vec<Frame>,
    /// faulthandler lists the innermost frame first, and no exception follows.
    pub innermost_first: bool,
    /// What stood before the heading, which an unknown logger puts before each line.
    prefix: String,
    indented: bool,
    wants_source: bool,
    strangers: u32,
}

/// Whether the line reads as the last one of a traceback, even with none before it.
pub fn is_exception(text: &str) -> bool {
    EXCEPTION.is_match(text) && !text.starts_with("Error")
}

/// A line with an exception's message is no frame, though the message may quote one, or a server
/// may have joined a whole traceback into it.
fn has_message(text: &str) -> bool {
    text.contains("Error: ") || text.contains("Exception: ")
}

impl Traceback {
    /// The traceback that this line is the heading of.
    pub fn headed(text: &str) -> Option<Self> {
        if text.contains("(most recent call first)") {
            return Some(Self { innermost_first: true, ..Self::default() });
        }
        let prefix = &text[..text.find("Traceback (most recent call last)")?];
        // IPython puts the exception's type there.
        let prefix = if prefix.ends_with("  ") { "" } else { excerpt(prefix, 0, 200) };
        Some(Self { prefix: prefix.to_owned(), ..Self::default() })
    }

    /// Whether this line is a frame, and so starts a traceback whose heading was cut off.
    pub fn is_frame(text: &str) -> bool {
        FRAME.is_match(text) && !has_message(text)
    }

    pub fn take<'a>(&mut self, text: &'a str) -> Part<'a> {
        if text.contains("%|") && !text.contains("File \"") {
            return Part::Stranger;
        }
        let text = self.without_prefix(text);
        let indented = text.starts_with(' ');
        let fancy = || FANCY_FRAMES.iter().find_map(|form| form.captures(text));
        if let Some(found) = FRAME.captures(text).or_else(fancy)
            && !has_message(text)
        {
            if self.frames.len() == FRAMES_KEPT {
                self.frames.remove(FRAMES_KEPT / 2);
            }
            self.frames.push(to_frame(&found));
            (self.indented, self.strangers) = (indented, 0);
            self.wants_source = text.contains("File \"") && !self.innermost_first;
            return Part::Stack;
        }
        let wants_source = std::mem::take(&mut self.wants_source);
        let (Some(frame), false) = (self.frames.last_mut(), self.innermost_first) else {
            return if is_exception(text) { Part::End(text) } else { self.stranger() };
        };
        if is_exception(text.trim_start()) || ANY_EXCEPTION.is_match(text) {
            return Part::End(text.trim_start());
        }
        if let Some(found) = NUMBERED_SOURCE.captures(text) {
            if found.name("here").is_some() {
                frame.line = found["line"].parse().ok();
                frame.source = found.name("code").map(|code| excerpt(code.as_str(), 0, 300).into());
            }
        } else if wants_source && (indented || !self.indented) {
            frame.source = Some(excerpt(text, 0, 300).to_owned());
        } else if !text.starts_with("    ") && !text.starts_with(['│', '╰']) {
            return self.stranger();
        }
        Part::Stack
    }

    fn stranger(&mut self) -> Part<'static> {
        self.strangers += 1;
        Part::Stranger
    }

    pub fn is_over(&self) -> bool {
        self.strangers > if self.innermost_first { 0 } else { STRANGERS_ALLOWED }
    }

    fn without_prefix<'a>(&self, text: &'a str) -> &'a str {
        let alike = |(a, b): (u8, u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
        match text.get(self.prefix.len()..) {
            Some(rest)
                if !self.prefix.is_empty() && self.prefix.bytes().zip(text.bytes()).all(alike) =>
            {
                rest.strip_prefix(' ').unwrap_or(rest)
            }
            _ => text,
        }
    }

    /// The frames, innermost first.
    pub fn into_stack(mut self) -> Vec<Frame> {
        if !self.innermost_first {
            self.frames.reverse();
        }
        self.frames
    }
}
