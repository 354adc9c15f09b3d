//! Looks for the value that makes a launch fail. It knows nothing of processes.
//!
//! Each guess is put so that the replay passes if the guess is right.

use std::ops::Range;

use super::array::{Array, is_far_float};
use super::boundary::lowest_failing;
use super::inputs::{Inputs, blocks_around_the_wrap};
use crate::evidence::replay::{Change, Entry, Failure, Outcome, Scalar, Stopped};

/// Of each kind of guess. A wrong one costs a failure.
const GUESSES: usize = 2;
const MOST_ARRAYS_ZEROED: usize = 4;
/// Where the search for the upper limit of a negative entry ends.
const HIGHEST_LIMIT: i64 = i32::MAX as i64;
/// The largest alignment that is looked for.
const ALIGNMENT: i64 = 128;
const UNMAPPED: i64 = 1 << 46;
/// The bits of the last float below 1. A kernel that reads 16-bit floats finds a NaN in them.
const ALMOST_ONE: i64 = 0x3f7f_ffff;

/// Makes replays of one launch, which is known to fail unchanged.
pub trait Replaying {
    fn replay(&mut self, change: Change) -> Result<Outcome, Stopped>;
    /// Whether the replays so far show a value to be wrong.
    fn is_decided(&self) -> bool;
}

pub struct Search<'a, R> {
    pub replays: &'a mut R,
    pub inputs: &'a Inputs<'a>,
    pub failure: &'a Failure,
    pub pointers: &'a Pointers,
}

/// The launch's pointers that may be bad, which takes the whole recording to tell.
#[derive(Default)]
pub struct Pointers {
    /// The byte offsets of the parameters that may be null by mistake.
    pub null: Vec<u32>,
    /// Those of the words in its structures that are zero, and so may be null pointers.
    pub zero_fields: Vec<u32>,
    /// The stretches of ordinary host memory that it holds addresses in.
    pub host: Vec<Range<u64>>,
}

enum Step<'a> {
    Entry(&'a Array, Entry),
    Scalar(Scalar),
    /// A change that says all by making it pass.
    Cure(Change),
    ZeroField(u32),
    Overflow,
    Arrays,
}

impl<R: Replaying> Search<'_, R> {
    pub fn run(&mut self) -> Result<(), Stopped> {
        let mut memory_matters = false;
        for step in self.plan(self.inputs) {
            match step {
                Step::Entry(array, entry) => memory_matters |= self.try_entry(array, entry)?,
                // Then a lower count would pass merely by stopping short of the bad entry.
                Step::Scalar(_) if memory_matters => {}
                Step::Scalar(scalar) => self.try_scalar(scalar)?,
                Step::Cure(change) => drop(self.passes(change)?),
                Step::ZeroField(offset) => self.try_zero_field(offset)?,
                Step::Overflow => self.try_overflow()?,
                Step::Arrays => memory_matters |= self.try_arrays()?,
            }
            if self.replays.is_decided() {
                break;
            }
        }
        Ok(())
    }

    /// What stands out comes first, then what takes more replays to find.
    fn plan<'i>(&self, inputs: &'i Inputs<'_>) -> Vec<Step<'i>> {
        let scalars = inputs.changed_scalars().into_iter();
        let (oversized, changed): (Vec<_>, Vec<_>) =
            scalars.partition(|scalar| inputs.is_oversized(scalar.value));
        let scalars = |all: Vec<Scalar>| all.into_iter().take(GUESSES).map(Step::Scalar);
        let entry = |(array, entry)| Step::Entry(array, entry);
        let mut outliers = inputs.outliers();
        outliers.retain(|(array, _)| self.failure.is_check() || !array.buffer.floats);
        // Any smaller size would pass on a full heap too, and be blamed in its place.
        let may_lack_heap =
            inputs.symbols.as_ref().is_some_and(|it| it.calls_malloc) && !self.failure.is_check();
        let mut plan = Vec::from_iter(may_lack_heap.then_some(Step::Cure(Change::LargeHeap)));
        plan.extend(outliers.into_iter().take(GUESSES).map(entry));
        plan.extend(scalars(oversized));
        if self.failure.is_check() {
            plan.extend(inputs.highest_entries().take(GUESSES).map(entry));
        } else {
            let null = self.pointers.null.iter().take(GUESSES);
            plan.extend(null.map(|&offset| Step::Cure(Change::GiveBuffer(offset))));
            plan.push(Step::Overflow);
        }
        plan.push(Step::Arrays);
        plan.extend(scalars(changed));
        let host = &self.pointers.host;
        if !host.is_empty() {
            let repoint = |to_pointers| Change::Repoint { host: host.clone(), to_pointers };
            plan.extend([false, true].map(repoint).map(Step::Cure));
        }
        if !self.failure.is_check() {
            let unset = inputs.unset_variables.iter().take(GUESSES).cloned();
            plan.extend(unset.map(Change::SetVariable).map(Step::Cure));
            plan.extend(
                self.pointers.zero_fields.iter().take(GUESSES).copied().map(Step::ZeroField),
            );
        }
        plan
    }

    fn passes(&mut self, change: Change) -> Result<bool, Stopped> {
        Ok(self.replays.replay(change)? == Outcome::Passed)
    }

    /// Gives whether the change made it pass, as do the other tries of memory.
    fn try_entry(&mut self, array: &Array, entry: Entry) -> Result<bool, Stopped> {
        let stand_in = array.stand_in(&entry);
        let passes = self.passes(Change::Replace(entry, stand_in))?;
        if passes {
            self.find_limit_of(entry, stand_in, Change::Replace)?;
        }
        Ok(passes)
    }

    fn find_limit_of(
        &mut self,
        entry: Entry,
        passes: i64,
        change: fn(Entry, i64) -> Change,
    ) -> Result<(), Stopped> {
        if entry.buffer.floats {
            return Ok(());
        }
        let highest = entry.earlier.map_or(0, |(_, highest)| highest);
        self.find_limit(passes, highest, entry.value, |value| change(entry, value))
    }

    /// `good` is likely to pass, so that no lower limit is worth trying. Only a check has a limit:
    /// an address begins to fault where the mapped memory ends, which may be far past the buffer.
    fn find_limit(
        &mut self,
        passes: i64,
        good: i64,
        bad: i64,
        change: impl Fn(i64) -> Change,
    ) -> Result<(), Stopped> {
        if !self.failure.is_check() || passes < 0 {
            return Ok(());
        }
        let condition = self.failure.assert.as_ref().map_or("", |assert| &assert.condition);
        let mut likely = self.inputs.likely_limits(condition);
        likely.retain(|&limit| limit > good);
        likely.insert(0, good);
        let fails = if bad < 0 { HIGHEST_LIMIT } else { bad };
        lowest_failing(passes, fails, &likely, |value| self.replays.replay(change(value))).map(drop)
    }

    fn try_scalar(&mut self, scalar: Scalar) -> Result<(), Stopped> {
        let good = scalar.last_good.unwrap_or(0);
        if !self.passes(Change::Scalar(scalar, good))? {
            return Ok(());
        }
        let error = self.failure.error.as_str();
        if !matches!(error, "cudaErrorMisalignedAddress" | "cudaErrorIllegalInstruction") {
            return self.find_limit(good, good, scalar.value, |n| Change::Scalar(scalar, n));
        }
        let (base, mut step) = (scalar.value & -ALIGNMENT, ALIGNMENT / 2);
        while step > 0 && self.passes(Change::Scalar(scalar, base + step))? {
            step /= 2;
        }
        Ok(())
    }

    /// If the field is a number, as a loop's start is, any address may pass for being so large.
    fn try_zero_field(&mut self, offset: u32) -> Result<(), Stopped> {
        let field = Scalar { offset, width: 8, value: 0, last_good: None, wild: false };
        if !self.passes(Change::Scalar(field, UNMAPPED))? {
            self.passes(Change::GiveBuffer(offset))?;
        }
        Ok(())
    }

    fn try_overflow(&mut self) -> Result<(), Stopped> {
        let mut failed_along = None;
        for stride in self.inputs.strides() {
            // Later strides of that axis take still more blocks.
            if failed_along == Some(stride.axis) {
                continue;
            }
            let [within, beyond] = blocks_around_the_wrap(stride);
            if !self.passes(Change::Blocks(stride, within))? {
                failed_along = Some(stride.axis);
            } else if !self.passes(Change::Blocks(stride, beyond))? {
                break;
            }
        }
        Ok(())
    }

    fn try_arrays(&mut self) -> Result<bool, Stopped> {
        let (arrays, mut passed) = (&self.inputs.arrays, false);
        if arrays.len() > 1 {
            match self.replays.replay(Change::Keep(Vec::new()))? {
                Outcome::SameFault => return Ok(false),
                outcome => passed = outcome == Outcome::Passed,
            }
        }
        for array in arrays.iter().take(MOST_ARRAYS_ZEROED) {
            if self.passes(Change::Truncate(array.entry(0), 0))? {
                passed = true;
                let integers = self.read_as_integers(array)?;
                self.find_first_bad_entry(integers.as_ref().unwrap_or(array))?;
                if !self.replays.is_decided() {
                    self.try_order(array)?;
                }
                if !self.replays.is_decided() {
                    self.try_as_longs(array)?;
                }
            }
            if self.replays.is_decided() {
                break;
            }
        }
        Ok(passed)
    }

    /// Both tries hold the entry that falls and the list's highest, so only their order differs.
    fn try_order(&mut self, array: &Array) -> Result<(), Stopped> {
        let (Some((dip, previous)), Some(top)) = (array.first_dip(), array.highest()) else {
            return Ok(());
        };
        let with = |before| Change::Order { dip, before, after: top.value };
        // The fall may be where the list has ended, and the entries before it bad by their size.
        let level = Change::Order {
            dip: Entry { value: previous, ..dip },
            before: previous,
            after: top.value,
        };
        if dip.index + 1 < array.buffer.entries
            && self.passes(with(dip.value))?
            && self.passes(level)?
        {
            self.passes(with(previous))?;
        }
        Ok(())
    }

    /// The array as the kernel reads it, if it only looks like floats. Each value tried is huge as a
    /// whole number of that width, and all but zero as anything narrower or as a float.
    fn read_as_integers(&mut self, array: &Array) -> Result<Option<Array>, Stopped> {
        if !array.buffer.floats {
            return Ok(None);
        }
        for (width, huge) in [(8, 1 << 32), (4, 1 << 27)] {
            let integers = array.as_integers(width);
            if array.buffer.address.is_multiple_of(width.into())
                && self.replays.replay(Change::Truncate(integers.entry(0), huge))?
                    == Outcome::SameFault
            {
                return Ok(Some(integers));
            }
        }
        Ok(None)
    }

    /// A kernel that reads a list of 32-bit numbers as 64-bit ones fails on 0 followed by 1. So
    /// does one that wants the list to rise, but that one fails on 1 followed by 0 too.
    fn try_as_longs(&mut self, array: &Array) -> Result<(), Stopped> {
        let Some(longs) = array.as_pairs() else { return Ok(()) };
        let first = |value| Change::Truncate(longs.entry(0), value);
        if self.passes(first(1))? && self.replays.replay(first(1 << 32))? == Outcome::SameFault {
            self.find_first_bad_entry(&longs)?;
        }
        Ok(())
    }

    /// Puts more and more of the start of a zeroed array back.
    fn find_first_bad_entry(&mut self, array: &Array) -> Result<(), Stopped> {
        let keep = |length: i64| {
            let last = array.entry(length as u64 - 1);
            self.replays.replay(Change::Truncate(last, last.value))
        };
        // One more than there are, so that the last entry is tried too.
        let beyond = array.buffer.entries as i64 + 1;
        let length = lowest_failing(0, beyond, &array.likely_lengths(), keep)?;
        let Some(length) = length.filter(|&length| length < beyond) else { return Ok(()) };
        let entry = array.entry(length as u64 - 1);
        // It was zeroed under the type that it seemed to have.
        let is_retyped = entry.buffer.overwritten || entry.buffer.paired;
        let has_passed = entry.index == 0 && !is_retyped;
        if has_passed || self.passes(Change::Truncate(entry, 0))? {
            self.find_limit_of(entry, 0, Change::Truncate)?;
            // With no check, an ordinary float may only have chosen the branch that has the bug.
            let may_be_bad = self.failure.is_check() || is_far_float(&entry);
            if may_be_bad && !entry.wild && array.holds_singles_up_to(&entry) {
                self.passes(Change::Truncate(entry, ALMOST_ONE))?;
            }
        }
        Ok(())
    }
}
