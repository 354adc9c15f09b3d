//! Who allocated which memory, which work was given it, and who freed it.
//!
//! A *region* is what the driver handed out, and a *tensor* a block that PyTorch's allocator cut
//! from one. A *buffer* is the finest of the two that is known at an address.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::call::{Call, Key};
use super::guard::Overrun;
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
    /// The tensors, live or freed, that saved work and failed calls point into, and those that
    /// earlier work made them from. A size is the block's: the tensor's, rounded up to 512 bytes,
    /// and for a tensor of over 1 MiB up to 1 MiB more. A guarded tensor's is exact.
    pub tensors: Vec<Region>,
    /// The call sites that held the most in tensors at the last launch or wait, largest first.
    pub tensor_holders: Vec<Holder>,
    /// How many tensors were allocated. None in a run from before they were recorded.
    pub tensors_seen: Option<u64>,
    /// Some live tensors are not known, so an address in none may yet be in use.
    pub tensors_incomplete: bool,
    /// The first and the latest work that was given the saved buffers, oldest first.
    pub uses: Vec<Use>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overruns: Vec<Overrun>,
}

/// A region or a tensor. Its allocation's tick is its identity.
///
/// A tensor's calls have a Python stack at most, and no time or thread. Where there was no Python,
/// as in a backward pass, `allocated` has the stacks of the first work that was given the tensor.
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

/// A launch, copy or fill that was given buffers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Use {
    pub call: Call,
    pub kind: UseKind,
    /// Which time this call path did this, from 1.
    pub repeat: Option<u64>,
    /// The stream's id. None for a graph's node, which runs at each launch of its graph.
    pub stream: Option<u64>,
    pub pointers: Vec<Pointer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UseKind {
    Kernel(Key),
    Copy { direction: Direction, bytes: u64 },
    Fill { bytes: u64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

/// A word of some work that pointed into a live buffer. In a kernel's parameters it may also be
/// padding that was never set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    /// As in `Work::words`: a copy's destination is at 0, and its source at 8.
    pub offset: usize,
    pub address: u64,
    /// The tick of the buffer's allocation.
    pub buffer: u64,
    /// Which use of that buffer this was, from 1. A jump shows that some were not kept.
    pub nth: u64,
}

/// PyTorch's pool on one GPU when an allocation failed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    /// The request, if PyTorch's allocator is what refused it.
    pub requested: Option<u64>,
    /// The bytes in tensors, and those that the allocator had taken from the driver.
    pub allocated: u64,
    pub reserved: u64,
    /// The bytes of the segments that had held tensors and now had none.
    pub cached: u64,
    /// The call sites of the live tensors, largest first.
    pub holders: Vec<Holder>,
    /// The partly used segment that had the most unused bytes, and how many those were.
    pub emptiest: Option<(Region, u64)>,
    /// The tensors lie in expandable segments.
    pub expandable: bool,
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
    /// The program's launches and waits from when this site last held nothing to its peak, and since.
    #[serde(default)]
    pub steps_growing: u64,
    #[serde(default)]
    pub steps_since: u64,
    pub bytes: Timeline,
    /// In a `Pool`: about how often the program went over its older tensors, such as its weights,
    /// while these piled up. That is once for the layers of one forward pass, and once a step for
    /// a leak. None if it used no older tensor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passes: Option<u64>,
    /// In a `Pool`: its share of the unused bytes in the segments that its tensors keep alive.
    #[serde(default)]
    pub stranded: u64,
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

    pub fn is_live_at(&self, tick: u64) -> bool {
        self.allocated.tick <= tick && self.freed.as_ref().is_none_or(|freed| freed.tick > tick)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        std::iter::once(&self.allocated).chain(&self.freed)
    }
}

impl Use {
    /// Its pointers into one buffer.
    pub fn pointers_into(&self, buffer: &Region) -> impl Iterator<Item = &Pointer> {
        let id = buffer.allocated.tick;
        self.pointers.iter().filter(move |pointer| pointer.buffer == id)
    }

    /// Whether it is a copy or fill with this destination. A kernel's parameters show no direction.
    pub fn is_known_to_write(&self, pointer: &Pointer) -> bool {
        !matches!(self.kind, UseKind::Kernel(_)) && pointer.offset == 0
    }

    /// The same, if it also reaches this address.
    pub fn writes(&self, pointer: &Pointer, address: u64) -> bool {
        let (UseKind::Copy { bytes, .. } | UseKind::Fill { bytes }) = self.kind else {
            return false;
        };
        self.is_known_to_write(pointer) && address.wrapping_sub(pointer.address) < bytes
    }

    pub fn kernel(&self) -> Option<Key> {
        match self.kind {
            UseKind::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }
}

impl Pool {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let holders = self.holders.iter().map(|holder| &holder.call);
        holders.chain(self.emptiest.iter().flat_map(|(segment, _)| segment.calls()))
    }
}

impl Holder {
    /// How many of its allocations are live.
    pub fn count(&self) -> u64 {
        self.allocations.saturating_sub(self.frees)
    }
}

impl Ledger {
    /// The allocation that held an address at a tick, unless it had been freed by then.
    pub fn live_at(&self, address: u64, tick: u64) -> Option<&Region> {
        self.region_at(address, tick).filter(|region| region.is_live_at(tick))
    }

    /// The allocation that held an address at a tick, or else the last to have held it before.
    pub fn region_at(&self, address: u64, tick: u64) -> Option<&Region> {
        last_at(&self.regions, address, tick)
    }

    /// The same for tensors. It is right for the words of saved work at that work's tick, for a
    /// graph's nodes at its launch's tick too, and for any of those words at `u64::MAX`.
    pub fn tensor_at(&self, address: u64, tick: u64) -> Option<&Region> {
        last_at(&self.tensors, address, tick)
    }

    /// The tensor that was live at an address at a tick, or else the region.
    pub fn buffer_at(&self, address: u64, tick: u64) -> Option<&Region> {
        let tensor = self.tensor_at(address, tick).filter(|tensor| tensor.is_live_at(tick));
        tensor.or_else(|| self.live_at(address, tick))
    }

    /// What a pointer led into, if that was saved.
    pub fn buffer_of(&self, pointer: &Pointer) -> Option<&Region> {
        let mut buffers = self.tensors.iter().chain(&self.regions);
        buffers.find(|buffer| buffer.allocated.tick == pointer.buffer)
    }

    /// The saved work that was given a buffer, oldest first.
    pub fn uses_of<'a>(&'a self, buffer: &'a Region) -> impl DoubleEndedIterator<Item = &'a Use> {
        self.uses.iter().filter(|used| used.pointers_into(buffer).next().is_some())
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let buffers = self.regions.iter().chain(&self.tensors).flat_map(Region::calls);
        let holders = self.holders.iter().chain(&self.tensor_holders).map(|holder| &holder.call);
        let overruns = self.overruns.iter().flat_map(Overrun::calls);
        buffers.chain(holders).chain(self.uses.iter().map(|used| &used.call)).chain(overruns)
    }

    pub fn kernels(&self) -> impl Iterator<Item = Key> {
        let uses = self.uses.iter().chain(self.overruns.iter().flat_map(Overrun::all_uses));
        uses.filter_map(Use::kernel)
    }
}

fn last_at(buffers: &[Region], address: u64, tick: u64) -> Option<&Region> {
    let earlier = buffers.iter().filter(|it| it.contains(address) && it.allocated.tick <= tick);
    earlier.max_by_key(|buffer| buffer.allocated.tick)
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

    /// Only its peak and the present.
    pub fn outline(&self) -> Self {
        let peak = self.points.iter().max_by_key(|&&(_, bytes)| bytes);
        Self { points: peak.into_iter().chain(self.points.last()).copied().collect(), step: 0 }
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
