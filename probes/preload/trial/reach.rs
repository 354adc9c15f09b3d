//! The memory that a launch can reach: what its parameters point to, and what that points to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::evidence::calls::Memory;
use crate::wire::capture::{Kind, Region};

const FREES_KEPT: usize = 4096;
/// Allocations closer than this share a page, or lie in pages that touch.
const PAGE: u64 = 2 << 20;
/// How far the neighbours of an allocation are followed.
const NEIGHBOURHOOD: u64 = 256 << 20;

/// Allocations of every kind, since a kernel may be given any.
#[derive(Default)]
pub struct Map {
    live: BTreeMap<u64, (u64, Memory)>,
    freed: VecDeque<Range<u64>>,
}

impl Map {
    pub fn allocated(&mut self, memory: Memory, address: u64, size: u64) {
        self.live.insert(address, (address.saturating_add(size), memory));
    }

    pub fn freed(&mut self, range: Range<u64>) {
        while let Some((&start, &(end, _))) = self.live.range(range.clone()).next() {
            self.live.remove(&start);
            self.freed.truncate(FREES_KEPT);
            self.freed.push_front(start..end);
        }
    }

    /// The addresses that are in use or were freed, in order and without overlap.
    pub fn known(&self) -> Vec<(u64, u64)> {
        let live = self.live.iter().map(|(&start, &(end, _))| (start, end));
        joined(live.chain(self.freed.iter().map(|range| (range.start, range.end))).collect())
    }

    /// The allocation that holds an address. Mappings that touch are one buffer to the program.
    pub fn at(&self, address: u64) -> Option<(Range<u64>, Memory)> {
        let (&start, &(end, memory)) = self.live.range(..=address).next_back()?;
        let mut range = Some(start..end).filter(|range| range.contains(&address))?;
        if memory == Memory::Mapped {
            while let Some(&(end, Memory::Mapped)) =
                self.live.get(&range.end).filter(|(end, _)| *end > range.end)
            {
                range.end = end;
            }
            while let Some((&start, &(end, Memory::Mapped))) =
                self.live.range(..range.start).next_back()
                && end == range.start
            {
                range.start = start;
            }
        }
        Some((range, memory))
    }

    /// What was freed at an address that no allocation holds now.
    pub fn freed_at(&self, address: u64) -> Option<Region> {
        let range = self.freed.iter().find(|range| range.contains(&address))?;
        // Later allocations may have taken its ends.
        let below = self.live.range(..=address).next_back().map_or(0, |(_, &(end, _))| end);
        let above = self.live.range(address..).next().map_or(u64::MAX, |(&start, _)| start);
        let (start, end) = (range.start.max(below), range.end.min(above));
        (start <= address).then(|| Region { address: start, size: end - start, kind: Kind::Freed })
    }

    /// These allocations and their neighbours. An overrun into a neighbour is no fault, and must
    /// not become one in the replay.
    pub fn around(&self, reached: &BTreeSet<(u64, u64)>) -> Vec<Region> {
        let mut all: Vec<(u64, u64)> = reached.iter().copied().collect();
        for &(start, end) in reached {
            let (mut low, mut high) = (start, end);
            let (floor, ceiling) = (start.saturating_sub(NEIGHBOURHOOD), end + NEIGHBOURHOOD);
            for (&from, &(to, _)) in self.live.range(..start).rev() {
                if to <= floor || to + PAGE <= low {
                    break;
                }
                low = from.max(floor);
                all.push((low, to));
            }
            for (&from, &(to, _)) in self.live.range(end..ceiling) {
                if from >= high + PAGE {
                    break;
                }
                high = to.min(ceiling);
                all.push((from, high));
            }
        }
        let live = |(start, end)| Region { address: start, size: end - start, kind: Kind::Live };
        joined(all).into_iter().map(live).collect()
    }
}

/// Sorts starts and ends, and makes one of those that overlap.
fn joined(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 < kept.1;
        kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
        overlaps
    });
    ranges
}
