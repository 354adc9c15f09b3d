//! The things in a saved launch that a replay could change, the most suspicious first.

use std::collections::BTreeSet;

use super::array::{Array, FAR, is_like_a_float, signed};
use super::symbols::Symbols;
use crate::evidence::replay::{Entry, Scalar, Stride};
use crate::evidence::run::Run;
use crate::evidence::run::work::{Launch, Work};
use crate::evidence::scene::{Bounds, SavedLaunch, Scene, words};

const MOST_ARRAYS: usize = 32;
const LONGEST_ARRAY: u64 = 64 << 20;
/// Larger numbers are addresses, seeds or the bits of doubles.
const LARGEST_NUMBER: u64 = 1 << 44;
/// Smaller numbers have other uses than to index, and a stray access that near seldom faults.
const SMALLEST_BOUND: u64 = 64 << 10;
const WRAP: u64 = 1 << 31;
const ELEMENT_SIZES: [u64; 5] = [1, 2, 4, 8, 16];
/// How far past its end a buffer may still be mapped.
const PAGE: u64 = 2 << 20;

pub struct Inputs<'a> {
    saved: &'a SavedLaunch,
    /// Each parameter's offset and size.
    layout: &'a [(u32, u32)],
    /// The last launch of the same kernel that ended well.
    pub last_good: Option<&'a Launch>,
    /// Whole numbers with a wild entry, other whole numbers, then floats, the shortest first.
    pub arrays: Vec<Array>,
    pub symbols: Option<Symbols>,
    /// The variables of a pointer's size whose address the host never asked for, so never set.
    pub unset_variables: Vec<String>,
    /// The bytes from each pointer to the end of its buffer.
    rooms: Vec<u64>,
    /// The size of the largest buffer that it can reach. The most there is if none is known.
    largest: u64,
}

impl<'a> Inputs<'a> {
    pub fn new(run: &'a Run, scene: &Scene, saved: &'a SavedLaunch) -> Self {
        let (key, process) =
            (saved.launch.kernel, run.processes.iter().find(|p| p.pid == scene.pid));
        let layout = process.and_then(|process| Some(&process.kernels.get(&key)?.parameters[..]));
        let good = process.iter().flat_map(|process| &process.last_good);
        let last_good = good.filter_map(Work::kernel).find(|good| good.kernel == key);
        Self::with(scene, saved, layout.unwrap_or_default(), last_good)
    }

    pub fn with(
        scene: &Scene,
        saved: &'a SavedLaunch,
        layout: &'a [(u32, u32)],
        last_good: Option<&'a Launch>,
    ) -> Self {
        let pointers = words(0, &saved.launch.parameters).filter_map(|(offset, address)| {
            let buffer =
                scene.buffer_at(address).filter(|buffer| buffer.bounds != Bounds::Freed)?;
            Some((offset as u32, address, buffer.range().end))
        });
        let mut pointers: Vec<_> = pointers.collect();
        pointers.sort_by_key(|&(offset, address, _)| (address, offset));
        pointers.dedup_by_key(|&mut (_, address, _)| address);
        let rooms: Vec<u64> = pointers.iter().map(|(_, address, end)| end - address).collect();
        let sizes = scene.reach(saved).into_iter().map(|buffer| buffer.size.max(SMALLEST_BOUND));
        let largest = sizes.max().unwrap_or(u64::MAX);
        let arrays = pointers.iter().enumerate().filter_map(|(at, &(offset, address, end))| {
            // A pool holds many arrays in one allocation.
            let next = pointers.get(at + 1).map_or(end, |&(_, next, _)| next);
            let end = end.min(next).min(address.saturating_add(LONGEST_ARRAY));
            Array::new(offset, address, scene.contents.read_prefix(address..end), largest)
        });
        let mut arrays: Vec<_> = arrays.take(MOST_ARRAYS).collect();
        arrays.sort_by_cached_key(|array| match array.buffer.floats {
            true => (2, array.buffer.entries),
            false => (u8::from(array.first_wild().is_none()), 0),
        });
        let symbols = scene.image(saved).and_then(Symbols::of);
        let is_unset = |(name, size): &&(String, u64)| {
            let known = Bounds::Global(name.clone());
            *size == 8 && last_good.is_none() && !scene.buffers.iter().any(|it| it.bounds == known)
        };
        let variables = symbols.iter().flat_map(|symbols| &symbols.variables);
        let unset_variables = variables.filter(is_unset).map(|(name, _)| name.clone()).collect();
        Self { saved, layout, last_good, arrays, symbols, unset_variables, rooms, largest }
    }

    /// The wild entries that follow ordinary ones.
    pub fn outliers(&self) -> Vec<(&Array, Entry)> {
        // A tensor's block runs past its end, where the floats of an earlier one are left over.
        let may_be_left_over = |entry: &Entry| {
            let halves = [entry.value as i32, (entry.value >> 32) as i32];
            !entry.buffer.floats && halves.into_iter().any(is_like_a_float)
        };
        let wild = self.arrays.iter().filter_map(|array| Some((array, array.first_wild()?)));
        wild.filter(|(_, entry)| entry.index > 0 && !may_be_left_over(entry)).collect()
    }

    pub fn highest_entries(&self) -> impl Iterator<Item = (&Array, Entry)> {
        let whole = self.arrays.iter().filter(|array| !array.buffer.floats);
        whole.filter_map(|array| Some((array, array.highest().filter(|top| top.value > 0)?)))
    }

    /// The whole numbers that have changed since the last good launch, the furthest moved first.
    /// Without such a launch, the wild ones.
    pub fn changed_scalars(&self) -> Vec<Scalar> {
        let ratio = |value: i64, good: Option<i64>| {
            value.unsigned_abs() / good.map_or(1, |good| good.unsigned_abs().max(1))
        };
        let scalars = self.scalars().filter_map(|(offset, width, value)| {
            let good = self.last_good.and_then(|good| good.parameters.get(offset..offset + width));
            let last_good = good.map(signed);
            let jumped = last_good.is_some_and(|good| {
                value < 0 && good >= 0 || good != 0 && ratio(value, last_good) >= FAR
            });
            let wild = jumped || self.is_oversized(value);
            let is_suspect = last_good.map_or(wild, |good| good != value && is_number(good, width));
            let (offset, width) = (offset as u32, width as u8);
            is_suspect.then_some(Scalar { offset, width, value, last_good, wild })
        });
        let mut scalars: Vec<_> = scalars.collect();
        scalars.sort_by_key(|scalar| std::cmp::Reverse(ratio(scalar.value, scalar.last_good)));
        scalars
    }

    /// Whether a number is too large to be a count or an offset in any of the launch's buffers.
    pub fn is_oversized(&self, value: i64) -> bool {
        value.unsigned_abs() > self.largest
    }

    /// The offset, width and value of each parameter that is a whole number.
    fn scalars(&self) -> impl Iterator<Item = (usize, usize, i64)> {
        self.layout.iter().filter(|(_, width)| matches!(width, 4 | 8)).filter_map(|&(at, width)| {
            let (offset, width) = (at as usize, width as usize);
            let value = signed(self.saved.launch.parameters.get(offset..offset + width)?);
            is_number(value, width).then_some((offset, width, value))
        })
    }

    /// Where a check of a range is likely to begin to fail, in order: at and beside every number
    /// among the parameters and in the assert's text, also less the number of threads.
    pub fn likely_limits(&self, condition: &str) -> Vec<i64> {
        let launch = &self.saved.launch;
        let fields = [4, 8].into_iter().flat_map(|width| {
            let fields = launch.parameters.chunks_exact(width).map(signed);
            fields.filter(move |&field| is_number(field, width))
        });
        let written = condition.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<i64>);
        let less_threads =
            self.scalars().map(|(.., value)| value.saturating_sub_unsigned(launch.threads()));
        let numbers = fields.chain(written).chain(less_threads);
        let beside = numbers.flat_map(|n| [n.saturating_sub(1), n, n.saturating_add(1)]);
        beside.filter(|&n| n > 0).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The strides with which the grid would pass 2^31 elements and stay inside a buffer. Those
    /// that get there with the fewest blocks come first.
    pub fn strides(&self) -> Vec<Stride> {
        // There a plain overrun would begin at the same block.
        let ends_at_the_wrap = |room: &u64| {
            ELEMENT_SIZES.iter().any(|size| (size * WRAP..=size * WRAP + PAGE).contains(room))
        };
        let largest = self.rooms.iter().copied().max().unwrap_or(0);
        if largest <= WRAP || self.rooms.iter().any(ends_at_the_wrap) {
            return Vec::new();
        }
        let numbers: Vec<u64> = self.scalars().flat_map(|(.., n)| u64::try_from(n)).collect();
        let products = numbers.iter().flat_map(|a| numbers.iter().map(|b| a.saturating_mul(*b)));
        let powers = (0..31).map(|power| 1 << power);
        let known: BTreeSet<u64> = numbers.iter().copied().chain(products).chain(powers).collect();
        let mut strides = Vec::new();
        for (axis, &blocks) in (0..).zip(&self.saved.launch.grid) {
            let count = u64::from(blocks).max(1);
            let shares = ELEMENT_SIZES.map(|size| largest / size / count);
            let all: BTreeSet<u64> = known.iter().copied().chain(shares).collect();
            let fitting = all.into_iter().rev().filter(|&elements| {
                (1..=WRAP).contains(&elements)
                    && WRAP.div_ceil(elements) < count
                    && count * elements <= largest
            });
            strides.extend(fitting.map(|elements| Stride { axis, blocks, elements }));
        }
        strides
    }
}

/// The most blocks that stay within 2^31 elements, and the fewest of which one starts beyond.
pub fn blocks_around_the_wrap(stride: Stride) -> [u32; 2] {
    [WRAP / stride.elements, WRAP.div_ceil(stride.elements) + 1].map(|blocks| blocks as u32)
}

fn is_number(value: i64, width: usize) -> bool {
    value.unsigned_abs() < LARGEST_NUMBER && (width == 8 || !is_like_a_float(value as i32))
}
