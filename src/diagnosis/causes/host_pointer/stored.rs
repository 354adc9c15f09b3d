//! Host addresses that take the saved scene to find, or a replay to prove.

use std::ops::Range;

use super::COPY_FIRST;
use crate::diagnosis::address::Class;
use crate::diagnosis::case::parameters::{self, Pointer};
use crate::diagnosis::case::{Case, calls};
use crate::evidence::replay::{Change, Decider};
use crate::evidence::run::work::Work;
use crate::evidence::scene::words;
use crate::human::{count, counted};
use crate::report::{Cause, Finding, Grade};

/// In a structure, lower words are mostly counts. The heap of a Python built without PIE is lower.
const LOWEST: u64 = 1 << 32;
/// A pool's block runs on into other arrays, and structures come first in theirs.
const MOST_WORDS: usize = 512;
/// How far above a stored pointer an access can be and still be taken to go through it.
const REACH: u64 = 1 << 24;
const DEEP_COPY: &str = "copy what that pointer leads to onto the GPU as well, and store the GPU's address in its place. An object with virtual functions must be constructed in a kernel";

/// A word that holds an address in ordinary host memory.
pub struct Word {
    address: u64,
    /// `byte 8 of the buffer in parameter 1`
    place: String,
}

impl Word {
    fn describe(&self) -> String {
        format!("{} is {:#x}, which is ordinary host memory", self.place, self.address)
    }
}

fn is_host(case: &Case<'_>, word: u64) -> bool {
    matches!(case.surroundings(&[]).classify(word), Class::Host)
}

fn in_parameters(case: &Case<'_>, work: &Work) -> Vec<Word> {
    let pointers = parameters::pointers(case.view, work).into_iter();
    let may_be_address = |it: &Pointer| it.inside.is_none() || it.address >= LOWEST;
    let host = pointers.filter(|it| may_be_address(it) && is_host(case, it.address));
    host.map(|pointer| Word { address: pointer.address, place: pointer.name }).collect()
}

fn in_buffers(case: &Case<'_>, work: &Work) -> Vec<Word> {
    let Some(scene) = case.scene() else { return Vec::new() };
    let mut found = Vec::new();
    for buffer in case.buffers(work) {
        let saved = buffer.saved_in(scene);
        let first = words(buffer.pointer.address, &saved).take(MOST_WORDS);
        found.extend(first.filter(|&(_, word)| word >= LOWEST && is_host(case, word)).map(
            |(at, address)| Word {
                address,
                place: format!(
                    "byte {} of the buffer in {}",
                    count(at as u64),
                    buffer.pointer.name
                ),
            },
        ));
    }
    found
}

/// The stretches of host memory that this launch of the scene holds addresses in.
pub fn suspected(case: &Case<'_>, launch: usize) -> Vec<Range<u64>> {
    let Some(work) = case.launch_at(launch).filter(|_| case.is_wild_access()) else {
        return Vec::new();
    };
    let found = Vec::from_iter([in_buffers, in_parameters].iter().flat_map(|it| it(case, work)));
    let host = case.surroundings(&[]).host.iter().map(|&(start, end)| start.max(LOWEST)..end);
    let high = host.filter(|range| found.iter().any(|word| range.contains(&word.address)));
    let low = found.iter().filter(|word| word.address < LOWEST);
    high.chain(low.map(|word| word.address..word.address + 1)).collect()
}

/// The stored host address that a core dump's bad address lies just above.
pub fn followed(case: &Case<'_>, work: &Work) -> Option<Word> {
    let bad = case.bad_address()?;
    let near = |word: &Word| bad.checked_sub(word.address).is_some_and(|offset| offset < REACH);
    in_buffers(case, work).into_iter().filter(near).max_by_key(|word| word.address)
}

pub fn by_replay(case: &Case<'_>) -> Option<Finding> {
    let (Decider::HostPointers, work) = (case.decider()?, case.only()?.inner()) else {
        return None;
    };
    let (stored, given) = (in_buffers(case, work), in_parameters(case, work));
    let first = stored.first().or(given.first())?;
    let which = match (stored.len() + given.len()) as u64 - 1 {
        0 => "that points".into(),
        others => format!("that and {} point", counted(others, "other host address")),
    };
    let replayed =
        format!("replayed alone, the kernel fails again, and passes once {which} to GPU memory");
    let mut tries = case.replays()?.list.iter();
    let needs_list = tries.any(|it| matches!(it.change, Change::Repoint { to_pointers: true, .. }));
    let next = match stored.is_empty() {
        true if needs_list => {
            "copy the list of pointers itself to the GPU, as well as what they point to"
        }
        true => COPY_FIRST,
        false => DEEP_COPY,
    };
    let summary = format!("{} followed a pointer to host memory", case.subject());
    let finding = Finding::new(Cause::HostPointer, Grade::Observed, summary, next);
    Some(finding.because([first.describe(), replayed]))
}

pub fn in_table(case: &Case<'_>) -> Option<Finding> {
    let link = case.broken_link().filter(|link| matches!(link.class, Class::Host))?;
    let summary = format!("{} followed a stored pointer to host memory", case.subject());
    let next = "copy that entry's data to the GPU, and put the GPU's address in the array";
    Some(
        Finding::new(Cause::HostPointer, Grade::Inferred, summary, next).because([link.describe()]),
    )
}

/// Structures also hold host addresses that no kernel follows, so only a core dump settles it.
pub fn in_buffer(case: &Case<'_>) -> Option<Finding> {
    let work = case.wild_access()?.inner();
    let (word, grade, verb) = match followed(case, work) {
        Some(word) => (word, Grade::Observed, "followed"),
        None if case.bad_address().is_some() || calls::is_packaged(case.view, &work.call) => {
            return None;
        }
        None => (in_buffers(case, work).into_iter().next()?, Grade::Suspected, "may have followed"),
    };
    let summary = format!("{} {verb} a stored pointer to host memory", case.subject());
    Some(Finding::new(Cause::HostPointer, grade, summary, DEEP_COPY).because([word.describe()]))
}
