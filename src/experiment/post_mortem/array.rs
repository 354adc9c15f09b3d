//! The saved memory behind one pointer, read as numbers, and the entries in it that look wrong.

use std::collections::BTreeSet;

use crate::evidence::replay::{Buffer, Entry};

/// A number is out of line if it is this many times those that it is compared with.
pub const FAR: u64 = 64;
/// How many entries at the start decide what kind of array it is. Later ones may be another's.
const SAMPLE: usize = 32;

pub struct Array {
    pub buffer: Buffer,
    bytes: Vec<u8>,
    /// The size of the launch's largest buffer. No good index is larger.
    largest: u64,
}

impl Array {
    /// None if it holds nothing but zeros. `offset` is that of the pointer among the parameters.
    pub fn new(offset: u32, address: u64, bytes: Vec<u8>, largest: u64) -> Option<Self> {
        let halves = || bytes.as_chunks::<4>().0.iter().map(|&half| i32::from_le_bytes(half));
        let sample: Vec<i32> = halves().filter(|&half| half != 0).take(SAMPLE).collect();
        let is_long = address.is_multiple_of(8) && holds_longs(&bytes);
        let floats = sample.iter().filter(|&&half| is_like_a_float(half)).count();
        let floats = !is_long && 4 * floats > 3 * sample.len();
        let width = if is_long { 8 } else { 4 };
        let entries = bytes.len() as u64 / u64::from(width);
        let buffer =
            Buffer { offset, address, width, entries, floats, overwritten: false, paired: false };
        (!sample.is_empty()).then_some(Self { buffer, bytes, largest })
    }

    /// The same memory as whole numbers of this width, whatever it looks like.
    pub fn as_integers(&self, width: u8) -> Self {
        let entries = self.bytes.len() as u64 / u64::from(width);
        let (overwritten, paired) = (self.buffer.floats, !self.buffer.floats);
        let buffer = Buffer { width, entries, floats: false, overwritten, paired, ..self.buffer };
        Self { buffer, bytes: self.bytes.clone(), largest: self.largest }
    }

    /// A list of ordinary 32-bit indices that are not offsets, as 64-bit numbers.
    pub fn as_pairs(&self) -> Option<Self> {
        let Buffer { address, width, entries, .. } = self.buffer;
        let is_index = |value| u64::try_from(value).is_ok_and(|value| value <= self.largest);
        let sample = || self.values().take(SAMPLE);
        let is_list = entries >= SAMPLE as u64 && sample().all(is_index) && !sample().is_sorted();
        (width == 4 && address.is_multiple_of(8) && is_list).then(|| self.as_integers(8))
    }

    /// Whether these are floats, and the entry is not the upper half of a double.
    pub fn holds_singles_up_to(&self, entry: &Entry) -> bool {
        let lower = self.values().step_by(2).filter(|&bits| bits != 0).take(SAMPLE);
        let lower = Vec::from_iter(lower.map(|bits| is_like_a_float(bits as i32)));
        let are_singles = !lower.is_empty() && !lower.contains(&false);
        self.buffer.floats && (entry.address().is_multiple_of(8) || are_singles)
    }

    fn values(&self) -> impl Iterator<Item = i64> {
        self.bytes.chunks_exact(self.buffer.width.into()).map(signed)
    }

    /// Each entry that is lower or higher than all before it. If a range is checked, the first
    /// entry outside it is one of these.
    fn records(&self) -> impl Iterator<Item = Entry> {
        let mut earlier = None;
        self.values().enumerate().filter_map(move |(index, value)| {
            let before = earlier;
            earlier = Some(widened(before, value));
            (earlier != before).then(|| self.entry_after(before, index as u64, value))
        })
    }

    pub fn entry(&self, index: u64) -> Entry {
        let mut values = self.values();
        let earlier = values.by_ref().take(index as usize);
        let earlier = earlier.fold(None, |range, value| Some(widened(range, value)));
        self.entry_after(earlier, index, values.next().unwrap_or(0))
    }

    fn entry_after(&self, earlier: Option<(i64, i64)>, index: u64, value: i64) -> Entry {
        let is_far = |(low, high): (i64, i64)| {
            let farthest = low.unsigned_abs().max(high.unsigned_abs());
            value < 0 && low >= 0 || farthest > 0 && value.unsigned_abs() / FAR > farthest
        };
        let wild = match self.buffer.floats {
            true => !f32::from_bits(value as u32).is_finite(),
            false => {
                value.unsigned_abs() > self.largest || index >= 4 && earlier.is_some_and(is_far)
            }
        };
        Entry { buffer: self.buffer, index, value, earlier, wild }
    }

    pub fn first_wild(&self) -> Option<Entry> {
        if !self.buffer.floats {
            return self.records().find(|entry| entry.wild);
        }
        let index = self.values().position(|bits| !f32::from_bits(bits as u32).is_finite())?;
        Some(self.entry(index as u64))
    }

    /// The highest entry before any wild one.
    pub fn highest(&self) -> Option<Entry> {
        self.records().take_while(|entry| !entry.wild).max_by_key(|entry| entry.value)
    }

    /// The first entry that is lower than the one before it, with that one. Some kernels take their
    /// first offset for 0 without reading it, so a fall from there does not count.
    pub fn first_dip(&self) -> Option<(Entry, i64)> {
        let pairs = self.values().zip(self.values().skip(1)).zip(1..).skip(1);
        let ((previous, _), index) = { pairs }.find(|&((previous, value), _)| value < previous)?;
        let dip = self.entry(index);
        let is_plain = dip.value >= 0 && self.first_wild().is_none_or(|wild| wild.index > index);
        (is_plain && !self.buffer.floats).then_some((dip, previous))
    }

    /// A value that is likely to be good in place of this entry's.
    pub fn stand_in(&self, entry: &Entry) -> i64 {
        let is_plain = |value: &i64| *value >= 0 && value.unsigned_abs() < entry.value as u64;
        self.values().take(SAMPLE).filter(is_plain).min().unwrap_or(0)
    }

    /// Counts of leading entries at which passing is likely to turn into failing.
    pub fn likely_lengths(&self) -> Vec<i64> {
        let entries = self.records().take(1 << 16).chain(self.first_wild());
        let lengths = entries.flat_map(|entry| [entry.index as i64, entry.index as i64 + 1]);
        lengths.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// Four or eight bytes.
pub fn signed(bytes: &[u8]) -> i64 {
    match bytes.try_into() {
        Ok(long) => i64::from_le_bytes(long),
        Err(_) => bytes.try_into().map_or(0, i32::from_le_bytes).into(),
    }
}

/// Also true of two 16-bit floats, and of whole numbers from about 350 to 1,400 million.
pub fn is_like_a_float(bits: i32) -> bool {
    let number = f32::from_bits(bits as u32).abs();
    (1e-25..1e12).contains(&number) || !number.is_finite() && bits.unsigned_abs() >= 1 << 22
}

/// Whether an entry of floats is far larger than all before it.
pub fn is_far_float(entry: &Entry) -> bool {
    let size = |bits: i64| f32::from_bits(bits as u32).abs();
    entry.earlier.is_some_and(|(low, high)| {
        size(entry.value) > FAR as f32 * size(low).max(size(high)).max(1.0)
    })
}

/// The upper halves of 64-bit numbers are mostly their sign, or else all alike.
fn holds_longs(bytes: &[u8]) -> bool {
    let longs = bytes.chunks_exact(8).map(signed).filter(|&long| long != 0);
    let longs: Vec<i64> = longs.take(4).collect();
    let upper = |long: &i64| (long >> 32) as i32;
    let short = longs.iter().filter(|&&long| long == i64::from(long as i32) || upper(&long) == 0);
    let is_alike = |long: &i64| upper(long) == upper(&longs[0]) && upper(long) != *long as i32;
    2 * short.count() > longs.len()
        || !longs.is_empty() && longs.iter().all(is_alike) && !is_like_a_float(upper(&longs[0]))
}

fn widened(range: Option<(i64, i64)>, value: i64) -> (i64, i64) {
    range.map_or((value, value), |(low, high)| (low.min(value), high.max(value)))
}
