//! Who allocated which memory, and who freed it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::process::Call;
use crate::evidence::calls::Memory;

const POINTS: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The allocations, live or freed, that unfinished work and failed calls point into, and the
    /// last few to be freed before a fatal error.
    pub regions: Vec<Region>,
    /// The call sites that hold the most, largest first.
    pub holders: Vec<Holder>,
    /// Each GPU's ordinal, and the bytes that the process held on it.
    pub totals: Vec<(u32, Timeline)>,
    /// Some allocations or frees were not recorded.
    pub incomplete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub size: u64,
    pub memory: Memory,
    /// The GPU that was current when it was allocated. None for pinned host memory.
    #[serde(default)]
    pub device: Option<u32>,
    pub allocated: Call,
    pub freed: Option<Call>,
}

/// One call site's share of the memory on one GPU, or of pinned host memory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holder {
    pub call: Call,
    /// None for pinned host memory.
    pub device: Option<u32>,
    pub allocations: u64,
    pub frees: u64,
    /// Allocations since whose forerunner the program had both done GPU work and waited for it: a
    /// count of loop iterations, where a burst of allocations counts once.
    pub rounds: u64,
    /// The program's launches and waits from this site's first allocation to its last, and since.
    #[serde(default)]
    pub steps_growing: u64,
    #[serde(default)]
    pub steps_since: u64,
    pub bytes: Timeline,
}

/// Bytes over time, thinned evenly as it grows. The last point is the present.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Milliseconds and bytes.
    pub points: Vec<(u64, u64)>,
    /// The least time between points, other than the last.
    step: u64,
}

impl Region {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.size)
    }
}

impl Ledger {
    /// The allocation that held an address at a tick, unless it had been freed by then.
    pub fn live_at(&self, address: u64, tick: u64) -> Option<&Region> {
        self.region_at(address, tick)
            .filter(|region| region.freed.as_ref().is_none_or(|freed| freed.tick > tick))
    }

    /// The allocation that held an address at a tick, or else the last to have held it before.
    pub fn region_at(&self, address: u64, tick: u64) -> Option<&Region> {
        let earlier = self
            .regions
            .iter()
            .filter(|region| region.contains(address) && region.allocated.tick <= tick);
        earlier.max_by_key(|region| region.allocated.tick)
    }
}

impl Timeline {
    pub fn now(&self) -> u64 {
        self.points.last().map_or(0, |&(_, bytes)| bytes)
    }

    pub fn peak(&self) -> u64 {
        self.points.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0)
    }

    pub fn at(&self, ms: u64) -> u64 {
        self.points.iter().rev().find(|&&(time, _)| time <= ms).map_or(0, |&(_, bytes)| bytes)
    }

    pub fn add(&mut self, ms: u64, change: i64) {
        let point = (ms, self.now().saturating_add_signed(change));
        if let [.., (before, _), last] = &mut self.points[..]
            && last.0.saturating_sub(*before) <= self.step
        {
            *last = point;
            return;
        }
        if self.points.len() >= POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.step = ms.saturating_sub(self.points[0].0) / POINTS as u64;
        }
        self.points.push(point);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_stays_small_and_keeps_its_shape() {
        let mut timeline = Timeline::default();
        (1..=100_000).for_each(|ms| timeline.add(ms, 10));
        assert!(timeline.points.len() <= POINTS);
        assert_eq!(timeline.now(), 1_000_000);
        assert!((400_000..=500_000).contains(&timeline.at(50_000)), "{timeline:?}");
    }
}
