//! Splits a stream into lines in bounded memory, and skims the long quiet stretches.
//!
//! The start of a log, its end, and the text around anything new are read line by line. Elsewhere
//! only lines with a word of trouble are read, and one that keeps repeating is only counted.

use std::hash::Hasher;
use std::io::{self, Read};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr_iter, memchr2, memrchr2};
use rustc_hash::{FxHashMap, FxHasher};

use super::collect::{Collector, Seen};

const CHUNK: usize = 1 << 18;
/// A longer line is read in pieces that overlap.
const LONGEST_LINE: usize = 8192;
const OVERLAP: usize = 512;
const READ_AT_START: u64 = 2 << 20;
const READ_AFTER_NEWS: u64 = 16 << 10;
const READ_BEFORE_NEWS: usize = 16 << 10;
/// A line is only counted once it has come this often, with any digits.
const REPEATS_READ: u32 = 64;
const SHAPES_KEPT: usize = 100_000;
/// Once this much text has been read for its words of trouble, a line also needs a grave word to be read.
const PATIENCE: usize = 4 << 20;
/// Counting a repeat costs about this many times less than reading a line.
const COUNTED_FOR_ONE_READ: usize = 16;

/// Every message that matters has one of these words, or follows a line that does.
#[rustfmt::skip]
const TROUBLE: [&str; 32] = [
    "error", "fail", "assert", "traceback", "exception", "fatal", "abort", "panic", "killed",
    "terminat", "segmentation", "nvrm", "========= ", "_status_", "out of mem", "illegal",
    "invalid", "misaligned", "timed out", "timeout", "mismatch", "compatible", "not support",
    "insufficient", "unable", "cannot", "could not", "no kernel", "cuda-capable", "shutting",
    "too many", "not permitted",
];

#[rustfmt::skip]
const GRAVE: [&str; 32] = [
    "cuda ", "cuda_", "cudaerror", "cudam", "cuda: ", "cudnn", "cublas", "_status_", "nccl", "nvrm",
    "nvml", "nvidia", "gpuassert", "triton", "traceback", "error: ", "assertion", "========= ",
    "out of mem", "illegal ", "misaligned", "launch", "kernel", "driver", "watchdog", "terminate ",
    "fatal", "killed", "aborted", "panicked", "segmentation", "shared mem",
];

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| finder(TROUBLE));
static GRAVE_FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| finder(GRAVE));

/// Up to 32 words fit the library's fastest search.
fn finder(words: [&str; 32]) -> AhoCorasick {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(words).expect("they are few")
}

/// Where a line, in lower case, has its first word of trouble.
pub fn trouble_in(lower: &str) -> Option<usize> {
    FINDER.find(lower).map(|word| word.start())
}

/// Gives the lines of `source` to `collector`. After an error, it has had all that came before.
pub fn scan(mut source: impl Read, collector: &mut Collector) -> io::Result<()> {
    let mut scanner = Scanner {
        collector,
        text: Vec::new(),
        lower: Vec::new(),
        offset: 0,
        next: 0,
        unread: 0,
        line: 1,
        read_until: READ_AT_START,
        repeats: FxHashMap::default(),
        skimmed: 0,
        seeks_grave: false,
        newline: b'\n',
    };
    loop {
        let old = scanner.text.len();
        let filled = source.by_ref().take(CHUNK as u64).read_to_end(&mut scanner.text);
        scanner.lower.extend(scanner.text[old..].iter().map(u8::to_ascii_lowercase));
        if old == 0 && !scanner.text.contains(&b'\n') {
            scanner.newline = b'\r';
        }
        if !matches!(filled, Ok(CHUNK)) {
            scanner.advance(scanner.text.len());
            scanner.look_back(scanner.text.len());
            return filled.map(drop);
        }
        scanner.advance(scanner.text.len() - LONGEST_LINE);
        scanner.forget();
    }
}

struct Scanner<'a> {
    collector: &'a mut Collector,
    text: Vec<u8>,
    lower: Vec<u8>,
    /// Where `text` starts in the stream.
    offset: u64,
    /// Where the next line starts in `text`.
    next: usize,
    /// Where the text that was skipped before `next` starts.
    unread: usize,
    /// The number of the line at `next`.
    line: u64,
    read_until: u64,
    repeats: FxHashMap<u64, Repeat>,
    skimmed: usize,
    seeks_grave: bool,
    /// What lines are numbered by. A progress bar's carriage returns end lines, but are not counted.
    newline: u8,
}

/// What is known of the lines of one shape.
#[derive(Clone, Copy)]
struct Repeat {
    times: u32,
    seen: Seen,
    /// It has a word of trouble and a grave one.
    has_both: bool,
}

impl Scanner<'_> {
    /// Handles the lines that start before `limit`.
    fn advance(&mut self, limit: usize) {
        while self.next < limit {
            if self.offset + (self.next as u64) < self.read_until {
                self.read_line();
            } else if let Some(word) = self.next_word() {
                self.skip_to_line_of((self.next + word.start()).min(limit));
                if self.next + OVERLAP < limit || limit == self.text.len() {
                    self.skim_line();
                } else {
                    return;
                }
            } else {
                self.skip_to_line_of(limit);
                if limit == self.text.len() {
                    self.move_to(limit);
                }
                return;
            }
        }
    }

    /// Once patience has run out, a line needs a word of both lists, so either list can lead the
    /// search. The one that the last line lacked is the rarer.
    fn next_word(&self) -> Option<aho_corasick::Match> {
        let finder = if self.seeks_grave { &GRAVE_FINDER } else { &FINDER };
        finder.find(&self.lower[self.next..])
    }

    fn skip_to_line_of(&mut self, position: usize) {
        let earliest = position.saturating_sub(OVERLAP).max(self.next);
        let before = memrchr2(b'\n', b'\r', &self.text[earliest..position]);
        self.move_to(before.map_or(earliest, |at| earliest + at + 1));
    }

    fn move_to(&mut self, position: usize) {
        self.line += memchr_iter(self.newline, &self.text[self.next..position]).count() as u64;
        self.next = position;
    }

    /// `after` is from `line_end`, so only the byte before it can be a newline.
    fn pass_line(&mut self, after: usize) {
        self.line += u64::from(self.text[self.next..after].last() == Some(&self.newline));
        self.next = after;
    }

    /// Where the line at `next` ends, and where the one after it starts.
    fn line_end(&self) -> (usize, usize) {
        let furthest = self.text.len().min(self.next + LONGEST_LINE);
        match memchr2(b'\n', b'\r', &self.text[self.next..furthest]) {
            Some(at) => (self.next + at, self.next + at + 1),
            None if furthest == self.text.len() => (furthest, furthest),
            None => (furthest, furthest - OVERLAP),
        }
    }

    fn read_line(&mut self) -> Seen {
        let (end, after) = self.line_end();
        let seen = self.collector.take(&self.text[self.next..end], self.line);
        if seen == Seen::News {
            self.read_until = self.read_until.max(self.offset + end as u64 + READ_AFTER_NEWS);
        }
        self.pass_line(after);
        self.unread = after;
        seen
    }

    fn skim_line(&mut self) {
        let (end, after) = self.line_end();
        let lower = &self.lower[self.next..end];
        let shape = shape(lower);
        let other = if self.seeks_grave { &FINDER } else { &GRAVE_FINDER };
        let new = || Repeat { times: 0, seen: Seen::Nothing, has_both: other.is_match(lower) };
        let Repeat { times, seen, has_both } =
            self.repeats.get(&shape).copied().unwrap_or_else(new);
        if self.skimmed > PATIENCE && seen == Seen::Nothing && !has_both {
            self.seeks_grave = !self.seeks_grave;
            return self.pass_line(after);
        }
        match (times, seen) {
            (REPEATS_READ.., seen) if seen != Seen::News => {
                self.skimmed += (end - self.next) / COUNTED_FOR_ONE_READ;
                self.collector.count_again(seen, self.line);
                self.pass_line(after);
            }
            (times, _) => {
                self.skimmed += end - self.next;
                if times == 0 && self.collector.is_news(&self.text[self.next..end]) {
                    self.look_back(self.next);
                }
                if self.repeats.len() == SHAPES_KEPT {
                    self.repeats.clear();
                }
                let seen = self.read_line();
                self.repeats
                    .insert(shape, Repeat { times: times.saturating_add(1), seen, has_both });
            }
        }
    }

    /// Reads the lines that were skipped just before `position`.
    fn look_back(&mut self, position: usize) {
        let mut start = position.saturating_sub(READ_BEFORE_NEWS).max(self.unread);
        if start > self.unread {
            start += memchr2(b'\n', b'\r', &self.text[start..position]).map_or(0, |at| at + 1);
        }
        let skipped = &self.text[start..position];
        let first = self.line - memchr_iter(self.newline, skipped).count() as u64;
        for (line, text) in (first..).zip(skipped.split(|&byte| byte == self.newline)) {
            for part in text.split(|&byte| byte == b'\r' || byte == b'\n') {
                self.collector.take_skipped(part, line);
            }
        }
    }

    fn forget(&mut self) {
        let done = self.next.saturating_sub(READ_BEFORE_NEWS);
        self.text.drain(..done);
        self.lower.drain(..done);
        self.offset += done as u64;
        self.next -= done;
        self.unread = self.unread.saturating_sub(done);
    }
}

/// A hash that is the same for lines that differ only in their digits, decimal or hexadecimal.
pub fn shape(line: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    let mut masked = [0; 64];
    for piece in line.chunks(masked.len()) {
        for (to, &byte) in masked.iter_mut().zip(piece) {
            *to = if byte.is_ascii_digit() | (b'a'..=b'f').contains(&byte) { b'0' } else { byte };
        }
        hasher.write(&masked[..piece.len()]);
    }
    hasher.finish()
}
