//! Keeps the memory ledger.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::evidence::calls::Memory;
use crate::evidence::run::ledger::{Holder, Ledger, Region, Timeline};
use crate::evidence::run::process::{Call, Key, Process};

const MOST_LIVE: usize = 250_000;
const MOST_FREED: usize = 50_000;
const MOST_SITES: usize = 20_000;
const SAVED_HOLDERS: usize = 8;
const SAVED_REGIONS: usize = 4096;
/// Saved after a fatal error though no parameter points into them: a table in memory may.
const LATEST_FREES: usize = 16;

type SiteKey = (Key, Option<u32>);

#[derive(Default)]
struct Site {
    holder: Holder,
    /// The counts of work and of waits at its last allocation.
    seen: (u64, u64),
    /// The count of steps at its first allocation.
    began: u64,
}

#[derive(Default)]
pub struct Book {
    live: BTreeMap<u64, (Region, SiteKey)>,
    freed: VecDeque<Region>,
    sites: FxHashMap<SiteKey, Site>,
    totals: BTreeMap<u32, Timeline>,
    work: u64,
    waits: u64,
    /// Launches and waits, which measure the program's progress.
    steps: u64,
    /// GPUs on which a context has ended since the last allocation.
    emptied: BTreeSet<u32>,
    frozen: bool,
    pub incomplete: bool,
}

impl Book {
    pub fn saw_work(&mut self) {
        self.work += 1;
        self.steps += 1;
    }

    pub fn saw_wait(&mut self) {
        self.waits += 1;
        self.steps += 1;
    }

    /// Keeps the ledger as it was at a fatal error.
    pub fn freeze(&mut self) {
        self.frozen = true;
    }

    pub fn allocate(
        &mut self,
        call: Call,
        memory: Memory,
        address: u64,
        size: u64,
        device: Option<u32>,
    ) {
        if self.frozen {
            return;
        }
        for device in std::mem::take(&mut self.emptied) {
            let lost = self.live.iter().filter(|(_, (region, key))| {
                key.1 == Some(device) && region.memory == Memory::Device
            });
            lost.map(|(&start, _)| start)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|start| drop(self.release(start, call.ms)));
        }
        // Whatever was here is gone, though its free has yet to be read, or was never seen.
        let below_end = self.live.range(..address.saturating_add(size)).rev();
        let replaced: Vec<u64> = below_end
            .take_while(|(start, (old, _))| start.saturating_add(old.size) > address)
            .map(|(&start, _)| start)
            .collect();
        replaced.into_iter().for_each(|start| drop(self.release(start, call.ms)));
        if self.live.len() >= MOST_LIVE {
            self.incomplete = true;
            return;
        }
        let device = (memory != Memory::Pinned).then_some(device.unwrap_or(0));
        let mut key = (if call.python == 0 { call.native } else { call.python }, device);
        if self.sites.len() >= MOST_SITES && !self.sites.contains_key(&key) {
            key.0 = 0;
        }
        let site = self.sites.entry(key).or_default();
        if site.holder.allocations == 0 {
            site.began = self.steps;
            site.holder = Holder {
                call: if key.0 == 0 { Call::default() } else { call.clone() },
                device,
                ..Holder::default()
            };
        }
        site.holder.allocations += 1;
        site.holder.steps_growing = self.steps - site.began;
        if self.work > site.seen.0 && self.waits > site.seen.1 {
            site.holder.rounds += 1;
            site.seen = (self.work, self.waits);
        }
        site.holder.bytes.add(call.ms, size as i64);
        if let Some(device) = device {
            self.totals.entry(device).or_default().add(call.ms, size as i64);
        }
        self.live.insert(
            address,
            (Region { address, size, memory, device, allocated: call, freed: None }, key),
        );
    }

    pub fn free(&mut self, call: &Call, address: u64, size: Option<u64>) {
        if self.frozen {
            return;
        }
        self.work += 1;
        let named = self.live.range(address..address.saturating_add(size.unwrap_or(1)));
        let starts: Vec<u64> = named
            .filter(|(_, (region, _))| region.allocated.tick < call.tick)
            .map(|(&start, _)| start)
            .collect();
        for start in starts {
            let region = self.release(start, call.ms);
            self.freed.truncate(MOST_FREED);
            region.into_iter().for_each(|region| {
                self.freed.push_front(Region { freed: Some(call.clone()), ..region })
            });
        }
    }

    fn release(&mut self, start: u64, ms: u64) -> Option<Region> {
        let (region, key) = self.live.remove(&start)?;
        let change = (region.size as i64).wrapping_neg();
        let holder = &mut self.sites.get_mut(&key)?.holder;
        holder.frees += 1;
        holder.bytes.add(ms, change);
        if let Some(total) = key.1.and_then(|device| self.totals.get_mut(&device)) {
            total.add(ms, change);
        }
        Some(region)
    }

    /// A context takes its memory with it. That is booked only if the program allocates again: the
    /// runtime ends its context at exit, which must not hide a leak.
    pub fn end_context(&mut self, device: Option<u32>) {
        self.emptied.extend(device);
    }

    pub fn held_on(&self, device: Option<u32>) -> u64 {
        device.and_then(|device| self.totals.get(&device)).map_or(0, Timeline::now)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.live
            .range(..=address)
            .next_back()
            .is_some_and(|(_, (region, _))| region.contains(address))
    }

    /// Whether any of a freed region has been allocated again.
    fn reuses(&self, freed: &Region) -> bool {
        let last = self.live.range(..freed.range().end).next_back();
        last.is_some_and(|(_, (region, _))| region.range().end > freed.address)
    }

    pub fn top_holders(&self) -> Vec<Holder> {
        let mut sites: Vec<&Site> =
            self.sites.values().filter(|site| site.holder.bytes.now() > 0).collect();
        sites.sort_by_key(|Site { holder, .. }| {
            (std::cmp::Reverse(holder.bytes.now()), holder.call.tick)
        });
        let saved = |Site { holder, began, .. }: &Site| Holder {
            steps_since: self.steps - began - holder.steps_growing,
            ..holder.clone()
        };
        sites.into_iter().take(SAVED_HOLDERS).map(saved).collect()
    }

    pub fn all_calls(&self) -> impl Iterator<Item = &Call> {
        let regions = self.live.values().map(|(region, _)| region).chain(&self.freed);
        let calls =
            regions.flat_map(|region| [Some(&region.allocated), region.freed.as_ref()]).flatten();
        calls.chain(self.sites.values().map(|site| &site.holder.call))
    }

    pub fn save(&self, process: &Process) -> Ledger {
        let failed = process.failures.iter().flat_map(|failure| failure.arguments.iter().copied());
        let threads =
            process.dump.iter().flat_map(|dump| &dump.faults).flat_map(|fault| &fault.threads);
        let (touched, crashed) = (
            threads.filter_map(|thread| thread.address),
            process.crash.as_ref().map(|crash| crash.address),
        );
        let addresses: BTreeSet<u64> = process
            .all_work()
            .flat_map(|work| work.words())
            .map(|(_, word)| word)
            .chain(failed)
            .chain(touched)
            .chain(crashed)
            .collect();
        let is_used = |region: &&Region| {
            addresses
                .range(region.address..)
                .next()
                .is_some_and(|&address| region.contains(address))
        };
        // Live ones come first: without them, an address that was reused would look freed.
        let mut regions: Vec<Region> = self
            .live
            .values()
            .map(|(region, _)| region)
            .filter(is_used)
            .take(SAVED_REGIONS)
            .cloned()
            .collect();
        let room = (SAVED_REGIONS - regions.len()).min(SAVED_REGIONS / 16);
        regions.extend(self.freed.iter().filter(is_used).take(room).cloned());
        let latest = self.freed.iter().take(if self.frozen { LATEST_FREES } else { 0 });
        regions.extend(latest.filter(|region| !is_used(region) && !self.reuses(region)).cloned());
        let totals = self.totals.iter().map(|(&device, total)| (device, total.clone())).collect();
        Ledger { regions, holders: self.top_holders(), totals, incomplete: self.incomplete }
    }
}
