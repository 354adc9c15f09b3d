//! Searches the lines that were kept of a log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use regex::bytes::{Regex, RegexBuilder};

use crate::evidence::log::{Line, LineKind, Log};

const LONGEST_QUOTE: usize = 200;

/// A pattern of a rule. Case does not matter.
pub struct Pattern(Arc<Regex>);

impl Pattern {
    pub fn new(source: &str) -> Self {
        // A job has a log for each of its ranks, and compiling costs far more than searching.
        static COMPILED: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
        let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        let regex = compiled.entry(source.to_owned()).or_insert_with(|| {
            let regex = RegexBuilder::new(source).unicode(false).case_insensitive(true).build();
            Arc::new(regex.expect("the rules' patterns are valid"))
        });
        Self(regex.clone())
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }

    /// The groups of the first match, from 1. One that took no part is empty.
    pub fn groups<const N: usize>(&self, text: &str) -> Option<[String; N]> {
        self.each(text).next()
    }

    pub fn each<const N: usize>(&self, text: &str) -> impl Iterator<Item = [String; N]> {
        self.0.captures_iter(text.as_bytes()).map(|found| {
            std::array::from_fn(|n| {
                String::from_utf8_lossy(found.get(n + 1).map_or(&[][..], |m| m.as_bytes())).into()
            })
        })
    }

    /// `template` with `$1` and `$2` filled in from the first match.
    pub fn fill(&self, template: &str, text: &str) -> String {
        let [first, second, third] = self.groups(text).unwrap_or_default();
        template.replace("$3", &third).replace("$2", &second).replace("$1", &shorten(&first))
    }
}

/// What the program said, leaving out stacks, boilerplate and known noise.
pub fn said(log: &Log) -> impl DoubleEndedIterator<Item = &Line> {
    log.lines.iter().filter(|line| matches!(line.kind, LineKind::Message | LineKind::Warning))
}

/// What the program said, and its stacks.
pub fn said_or_run(log: &Log) -> impl Iterator<Item = &Line> {
    log.lines.iter().filter(|line| !matches!(line.kind, LineKind::Boilerplate | LineKind::Noise(_)))
}

/// The first line that the program said which matches.
pub fn find<'a>(log: &'a Log, pattern: &str) -> Option<&'a Line> {
    let pattern = Pattern::new(pattern);
    said(log).find(|line| pattern.matches(&line.text))
}

/// `line 12: "text"`
pub fn quote(log: &Log, at: u64, text: &str) -> String {
    format!("{}: \"{}\"", log.place(at), shorten(without_logger(text)))
}

/// The message, without the level, time and source file that a C++ logger puts first.
pub fn without_logger(text: &str) -> &str {
    let after_logger =
        text.match_indices("] ").map(|(at, _)| at).take_while(|&at| at < 200).find(|&at| {
            let place = text[..at].trim_end_matches(|c: char| c.is_ascii_digit());
            [".cc:", ".cpp:", ".py:", ".h:"].iter().any(|ending| place.ends_with(ending))
        });
    after_logger.map_or(text, |at| &text[at + 2..]).trim()
}

pub fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.to_owned(),
    }
}

/// Parses one of the tables that are built into the program.
pub fn table<T: serde::de::DeserializeOwned>(source: &str) -> T {
    toml::from_str(source).expect("the built-in tables are valid")
}
