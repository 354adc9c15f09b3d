//! What a list of replays proves. The search and the rules both read it from here.

use super::{Buffer, Change, Ending, Entry, Failure, Margin, Replays, Scalar, Stride};
use crate::codes;

/// How a replay ended, beside the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// With the program's assert if both printed one, and otherwise with its error.
    SameFault,
    /// With another fault, or with no answer.
    Other,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conclusion {
    /// The candidates that fail alone as the program did. Memory that was not saved, or that was
    /// reused since, can make an innocent one do so.
    pub failing: Vec<usize>,
    /// Those that end well alone.
    pub passing: Vec<usize>,
    /// Those that were not replayed, never ended, or failed in another way.
    pub undecided: Vec<usize>,
    /// The first of `failing` failed its assert first in the same block and thread as the program.
    pub same_thread: bool,
    /// A launch, and what makes it fail.
    pub decider: Option<(usize, Decider)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Decider {
    /// It fails with this entry as saved, and passes once that is `passes_with`.
    Entry {
        entry: Entry,
        passes_with: i64,
        /// It passes once only entries of this value are changed. Otherwise it is the first bad
        /// entry, and the pass had the rest of the buffer zeroed.
        only_bad_value: bool,
        /// Sought only where the kernel checks the entry itself, by an assert or a trap.
        limit: Option<Limit>,
    },
    /// It fails if the list falls to this entry from `previous`, and passes if the list only rises.
    Order { dip: Entry, previous: i64 },
    /// It passes once this buffer is zero, but no one entry was singled out.
    Buffer(Buffer),
    Scalar {
        scalar: Scalar,
        passes_with: i64,
        /// As for an entry.
        limit: Option<Limit>,
        /// It passes with multiples of this, and fails with one of half of it.
        multiple_of: Option<i64>,
    },
    /// It passes once the null pointer at this byte offset among its parameters has a buffer.
    NullPointer { offset: u32 },
    /// It passes once a variable of its module points to a buffer.
    Variable,
    /// It passes once its pointers to host memory point to the GPU's.
    HostPointers,
    /// It passes once `malloc` has a larger heap.
    Heap,
    /// It passes with blocks that stay within 2^31 elements of a buffer that has more, and fails
    /// with the fewest blocks that go beyond. `Limit` counts blocks.
    Overflow(Stride, Limit),
    /// It passes with a margin of so many bytes, and fails with a narrower one.
    Margin(Limit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub passes: i64,
    pub fails: i64,
}

impl Failure {
    fn is_same(&self, other: &Self) -> bool {
        match (&self.assert, &other.assert) {
            // The program's own output may have cut into either part of the line. The error does
            // not matter: a failed assert also comes out as an illegal instruction.
            (Some(ours), Some(theirs)) => {
                ours.line != 0 && ours.line == theirs.line || ours.condition == theirs.condition
            }
            _ => codes::is_same_fault(&self.error, &other.error),
        }
    }

    /// Whether the kernel ended itself, by an assert or a trap.
    pub fn is_check(&self) -> bool {
        self.assert.is_some()
            || matches!(self.error.as_str(), "cudaErrorAssert" | "cudaErrorLaunchFailure")
    }

    pub fn outcome_of(&self, ending: &Ending) -> Outcome {
        match ending {
            Ending::Passed => Outcome::Passed,
            Ending::Failed(failure) if self.is_same(failure) => Outcome::SameFault,
            _ => Outcome::Other,
        }
    }
}

impl Conclusion {
    /// The failure is not in any candidate and its saved memory alone.
    pub fn all_pass(&self) -> bool {
        self.failing.is_empty() && self.undecided.is_empty() && !self.passing.is_empty()
    }
}

impl Decider {
    /// Whether the value is itself wrong. Otherwise the change may only have kept the kernel from
    /// the faulting access, as a length of zero would.
    pub fn is_firm(&self) -> bool {
        match self {
            // A zero may only have switched the check off, and another float cannot.
            Self::Entry { entry, passes_with, .. } if entry.buffer.floats => {
                entry.wild || *passes_with != 0
            }
            Self::Entry { entry, limit, .. } => entry.wild || limit.is_some(),
            Self::Buffer(_) => false,
            Self::Scalar { scalar, limit, multiple_of, .. } => {
                scalar.wild || limit.is_some() || multiple_of.is_some()
            }
            Self::Order { .. }
            | Self::NullPointer { .. }
            | Self::Variable
            | Self::HostPointers
            | Self::Heap
            | Self::Overflow(..)
            | Self::Margin(_) => true,
        }
    }
}

impl Replays {
    pub fn conclusion(&self) -> Conclusion {
        let mut unchanged = std::collections::HashMap::<usize, Vec<&Ending>>::new();
        for replay in self.list.iter().filter(|replay| replay.change == Change::Nothing) {
            unchanged.entry(replay.launch).or_default().push(&replay.ending);
        }
        let mut conclusion = Conclusion::default();
        for &launch in &self.candidates {
            let endings = unchanged.remove(&launch).unwrap_or_default();
            let outcome = |ending: &&Ending| self.original.outcome_of(ending);
            if let Some(ending) = endings.iter().find(|one| outcome(one) == Outcome::SameFault) {
                conclusion.same_thread |= conclusion.failing.is_empty() && self.same_thread(ending);
                conclusion.failing.push(launch);
            } else if endings.first().map(outcome) == Some(Outcome::Passed) {
                conclusion.passing.push(launch);
            } else {
                conclusion.undecided.push(launch);
            }
        }
        let deciders = conclusion.failing.iter().flat_map(|&launch| {
            self.deciders(launch).into_iter().map(move |decider| (launch, decider))
        });
        conclusion.decider = deciders
            .min_by_key(|(_, decider)| (!decider.is_firm(), matches!(decider, Decider::Buffer(_))));
        conclusion
    }

    /// The buffers that a `Decider::Margin` is about. The search only ever narrows them.
    pub fn margin(&self) -> Option<&Margin> {
        self.list.iter().rev().find_map(|replay| match (&replay.change, &replay.ending) {
            (Change::Margin(margin, _), Ending::Passed) => Some(margin),
            _ => None,
        })
    }

    /// The name that a `Decider::Variable` is about.
    pub fn variable(&self) -> Option<&str> {
        self.list.iter().find_map(|replay| match (&replay.change, &replay.ending) {
            (Change::SetVariable(name), Ending::Passed) => Some(&**name),
            _ => None,
        })
    }

    /// Whether some change to the contents of memory has made a launch pass.
    pub fn memory_matters(&self) -> bool {
        use Change::{Keep, Order, Replace, Truncate};
        let mut passing = self.list.iter().filter(|replay| replay.ending == Ending::Passed);
        passing.any(|it| matches!(it.change, Keep(_) | Replace(..) | Truncate(..) | Order { .. }))
    }

    fn same_thread(&self, ending: &Ending) -> bool {
        match (&self.original.assert, ending) {
            (Some(ours), Ending::Failed(Failure { assert: Some(theirs), .. })) => {
                (ours.block, ours.thread) == (theirs.block, theirs.thread)
            }
            _ => false,
        }
    }

    /// One for each thing whose change made the launch pass, in the order of discovery.
    fn deciders(&self, launch: usize) -> Vec<Decider> {
        let mut tries: Vec<(Change, Values)> = Vec::new();
        for replay in self.list.iter().filter(|replay| replay.launch == launch) {
            let (subject, value) = match replay.change {
                Change::Replace(entry, value) => (Change::Replace(entry, 0), value),
                Change::Truncate(entry, value) => (Change::Truncate(entry, 0), value),
                Change::Order { dip, before, after } => {
                    (Change::Order { dip, before: 0, after }, before)
                }
                Change::Scalar(scalar, value) => (Change::Scalar(scalar, 0), value),
                Change::Blocks(stride, blocks) => (Change::Blocks(stride, 0), blocks.into()),
                Change::GiveBuffer(_)
                | Change::SetVariable(_)
                | Change::Repoint { .. }
                | Change::LargeHeap => (replay.change.clone(), 0),
                Change::Margin(ref margin, bytes) => {
                    (Change::Margin(margin.clone(), 0), bytes.into())
                }
                Change::Nothing | Change::Dump | Change::Keep(_) => continue,
            };
            let at = tries.iter().position(|(known, _)| *known == subject).unwrap_or_else(|| {
                tries.push((subject, Values::default()));
                tries.len() - 1
            });
            match self.original.outcome_of(&replay.ending) {
                Outcome::Passed => tries[at].1.passing.push(value),
                Outcome::SameFault => tries[at].1.failing.push(value),
                Outcome::Other => {}
            }
        }
        tries.into_iter().filter_map(|(subject, values)| values.decider(&subject)).collect()
    }
}

/// The values that were tried for one entry, scalar or axis.
#[derive(Default)]
struct Values {
    passing: Vec<i64>,
    failing: Vec<i64>,
}

impl Values {
    fn decider(mut self, subject: &Change) -> Option<Decider> {
        let passes_with = *self.passing.first()?;
        Some(match *subject {
            Change::Replace(entry, _) => {
                self.add_saved(entry.value)?;
                Decider::Entry { entry, passes_with, only_bad_value: true, limit: self.limit() }
            }
            Change::Truncate(entry, _)
                if entry.buffer.floats && self.failing.contains(&entry.value) =>
            {
                let passes_with = *self.passing.last()?;
                Decider::Entry { entry, passes_with, only_bad_value: false, limit: None }
            }
            Change::Truncate(entry, _) if self.failing.contains(&entry.value) => {
                Decider::Entry { entry, passes_with, only_bad_value: false, limit: self.limit() }
            }
            Change::Truncate(entry, _) if entry.index == 0 && passes_with == 0 => {
                Decider::Buffer(entry.buffer)
            }
            Change::Order { dip, .. } if passes_with == dip.value => {
                Decider::Order { dip, previous: *self.failing.first()? }
            }
            Change::Scalar(scalar, _) => {
                self.add_saved(scalar.value)?;
                let (limit, multiple_of) = (self.limit(), self.multiple());
                Decider::Scalar { scalar, passes_with, limit, multiple_of }
            }
            Change::GiveBuffer(offset) => Decider::NullPointer { offset },
            Change::SetVariable(_) => Decider::Variable,
            Change::Repoint { .. } => Decider::HostPointers,
            Change::LargeHeap => Decider::Heap,
            Change::Blocks(stride, _) => {
                let limit = Limit { passes: passes_with, fails: *self.failing.first()? };
                return (limit.passes < limit.fails).then_some(Decider::Overflow(stride, limit));
            }
            // Without a failure, it may only be the buffers' new place that helps.
            Change::Margin(..) => {
                let (&passes, &fails) = (self.passing.iter().min()?, self.failing.iter().max()?);
                return (fails < passes).then_some(Decider::Margin(Limit { passes, fails }));
            }
            _ => return None,
        })
    }

    /// None if the value as saved has passed too, so that the fault comes and goes.
    fn add_saved(&mut self, value: i64) -> Option<()> {
        self.failing.push(value);
        (!self.passing.contains(&value)).then_some(())
    }

    /// Where nothing but zero passes, the kernel is checking something other than a range.
    fn limit(&self) -> Option<Limit> {
        let passes = *self.passing.iter().max()?;
        let fails = self.failing.iter().copied().filter(|&value| value >= 0).min()?;
        (passes > 0 && passes.checked_add(1) == Some(fails)).then_some(Limit { passes, fails })
    }

    /// A value above a failing one must pass, or a plain limit would fit as well.
    fn multiple(&self) -> Option<i64> {
        let zeros = self.passing.iter().map(|value| value.trailing_zeros()).min()?;
        let failing = self.failing.iter().map(|value| value.trailing_zeros()).max()?;
        let is_no_limit = self.passing.iter().max() > self.failing.iter().min();
        (is_no_limit && zeros == failing + 1 && zeros < 16).then(|| 1 << zeros)
    }
}
