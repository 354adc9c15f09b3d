//! Finds writes into the padding that alignment leaves between a buffer and its unmapped page.
//!
//! The padding is filled with a pattern, and looked at when the block gets its next buffer, when it
//! is released, and when its context or the process ends. That shows the write, but not the writer.
//! So it is also looked at just before and after some launches of each kernel.

use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::Allocator;
use super::blocks::Block;
use crate::evidence::calls::GUARD_ALIGNMENT;
use crate::preload::cuda::driver::{Handle, Status};
use crate::preload::cuda::launch::Launch;
use crate::preload::log::CACHE_LIMIT;
use crate::preload::state::State;
use crate::preload::state::streams::Streams;
use crate::wire::event::{Action, Event};

/// As a float of any width it is small and not zero: a kernel that reads it and masks the result
/// is unharmed, and one that scales it changes it.
const PATTERN: u8 = 0xa5;
/// More copies than the driver lets the host queue.
const SLOTS: usize = 4096;
const CALLS_BETWEEN_COLLECTIONS: usize = 32;
/// Of those whose writer is known, and again of the others.
const MOST_OVERRUNS: usize = 32;
/// So many of a kernel's launches are watched, and then each whose count is a power of two.
const FIRST_LAUNCHES: u64 = 16;
const BUFFERS_OF_A_LAUNCH: usize = 8;

/// Pinned memory. It holds the pattern until a copy lands, so one that has not looks intact.
type Slot = &'static [AtomicU8];

/// A copy of some padding, which is on its way.
pub struct Sample {
    buffer: Range<u64>,
    made: u64,
    /// Taken just before a launch, if the other is taken just after.
    before: Option<Slot>,
    slot: Slot,
    stream: (Handle, u64),
    /// It has landed once its stream is past this tick.
    tick: u64,
}

impl Sample {
    fn has_landed(&self, streams: &Streams) -> bool {
        streams.progress(self.stream.1) > self.tick
    }
}

#[derive(Default)]
pub struct Canaries {
    is_set_up: bool,
    free: Vec<Slot>,
    samples: Vec<Sample>,
    calls: usize,
    launches: FxHashMap<Handle, u64>,
    /// How many overruns were told of, without and with their writer.
    told: [usize; 2],
    /// The probe's own stream in each context and GPU, which waits for none of the program's work.
    streams: FxHashMap<(Handle, u32), Handle>,
}

/// How far the changed bytes of some padding reach.
fn reach(padding: impl Iterator<Item = u8>) -> Option<u64> {
    (1..).zip(padding).filter(|&(_, byte)| byte != PATTERN).last().map(|(reach, _)| reach)
}

impl Canaries {
    /// Looks at the samples that have landed, now and then, or at `all` of them now.
    pub fn collect(&mut self, state: &mut State, all: bool) {
        self.calls += 1;
        if !all && !self.calls.is_multiple_of(CALLS_BETWEEN_COLLECTIONS) {
            return;
        }
        for sample in std::mem::take(&mut self.samples) {
            let has_landed = sample.has_landed(&state.streams);
            if !has_landed && !all {
                self.samples.push(sample);
                continue;
            }
            let read = |slot: Slot| reach(slot.iter().map(|byte| byte.load(Relaxed)));
            let (after, before) = (read(sample.slot), sample.before.and_then(read));
            if let (Some(reach), None) = (after, before) {
                let during = sample.before.map(|_| sample.tick);
                self.tell(state, (sample.buffer.start, sample.made), reach, during);
            }
            if has_landed {
                for slot in sample.before.into_iter().chain([sample.slot]) {
                    slot.iter().for_each(|byte| byte.store(PATTERN, Relaxed));
                    self.free.push(slot);
                }
            }
        }
    }

    fn tell(
        &mut self,
        state: &mut State,
        (address, made): (u64, u64),
        reach: u64,
        during: Option<u64>,
    ) {
        let told = &mut self.told[usize::from(during.is_some())];
        if *told < MOST_OVERRUNS {
            *told += 1;
            state.log.write(&Event::Overrun { address, made, reach, during });
        }
    }

    /// Every launch is watched while the writer of an overrun is unknown.
    fn watches(&mut self, kernel: Handle) -> bool {
        if self.launches.len() >= CACHE_LIMIT {
            self.launches.clear();
        }
        let count = *self.launches.entry(kernel).and_modify(|count| *count += 1).or_insert(1);
        count <= FIRST_LAUNCHES || count.is_power_of_two() || matches!(self.told, [(1..), 0])
    }

    /// A copy after a kernel takes up a hardware queue until the kernel ends. With none left, a kernel
    /// that waits for later work would wait for ever, so one stream at a time may take a spare one.
    fn has_queue_for(&self, streams: &mut Streams, id: u64) -> bool {
        let is_in_the_way = |sample: &Sample| {
            sample.before.is_some() && sample.stream.1 != id && !sample.has_landed(streams)
        };
        !self.samples.iter().any(is_in_the_way)
            && streams.stream_and_context(id).is_some_and(|(_, context)| context.has_spare_queue())
    }

    pub fn end_contexts(&mut self, is_ended: impl Fn(Handle, u32) -> bool) {
        self.streams.retain(|&(context, device), _| !is_ended(context, device));
    }
}

impl Allocator<'_> {
    /// Has the old buffer's padding looked at, and the new one's filled. Gives whether it is.
    pub(super) fn renew_canary(self, old: &Block, new: &Block, stream: Option<Handle>) -> bool {
        if let Some(stream) = stream.zip(old.stream).filter(|_| old.has_canary)
            && let Some(slot) = self.slot()
        {
            let (buffer, made) = (old.buffer.clone(), old.made);
            self.submit([Sample { buffer, made, before: None, slot, stream, tick: new.made }]);
        }
        let padding = new.padding();
        let fill = |stream| self.driver.fill(stream, &padding, PATTERN);
        let fill_now = || {
            let own = self.own_stream(new)?;
            fill(own).and_then(|()| self.driver.wait_for(own))
        };
        !padding.is_empty() && stream.map_or_else(fill_now, fill).is_ok()
    }

    /// Copies the padding of the buffers that a launch is given, if the launch is to be watched.
    /// `submit` takes the second copies.
    pub(super) fn watch(self, launch: &Launch<'_>, stream: Handle) -> Vec<Sample> {
        let Some(_passes) = self.recorder.passes() else { return Vec::new() };
        let Ok(id) = self.driver.stream_id(stream) else { return Vec::new() };
        let (mut blocks, tick) = {
            let (book, state) = (&mut *self.guard.book(), &mut *self.recorder.lock());
            book.canaries.collect(state, false);
            if !book.canaries.watches(launch.kernel)
                || !book.canaries.has_queue_for(&mut state.streams, id)
            {
                return Vec::new();
            }
            let tick = state.log.tick();
            let (Action::Kernel { parameters, .. }, _) =
                state.kernels.describe(launch, &mut state.log)
            else {
                return Vec::new();
            };
            let words = parameters.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
            let given = words.filter_map(|word| book.blocks.around(word).cloned());
            (given.filter(|block| block.has_canary).collect::<Vec<_>>(), tick)
        };
        blocks.dedup_by_key(|block| block.made);
        let sample = |block: &Block| {
            let (before, slot) = self.slot().zip(self.slot())?;
            self.copy(&block.buffer, stream, before).ok()?;
            Some(Sample {
                buffer: block.buffer.clone(),
                made: block.made,
                before: Some(before),
                slot,
                stream: (stream, id),
                tick,
            })
        };
        blocks.iter().take(BUFFERS_OF_A_LAUNCH).filter_map(sample).collect()
    }

    pub(super) fn submit(self, samples: impl IntoIterator<Item = Sample>) {
        for sample in samples {
            let _ = self.copy(&sample.buffer, sample.stream.0, sample.slot);
            self.guard.book().canaries.samples.push(sample);
        }
    }

    fn copy(self, buffer: &Range<u64>, stream: Handle, slot: Slot) -> Status {
        let length = buffer.end.next_multiple_of(GUARD_ALIGNMENT) - buffer.end;
        self.driver.read_later(stream, buffer.end, &slot[..length as usize])
    }

    fn slot(self) -> Option<Slot> {
        const SIZE: usize = GUARD_ALIGNMENT as usize;
        if !std::mem::replace(&mut self.guard.book().canaries.is_set_up, true) {
            let memory = Vec::leak((0..SLOTS * SIZE).map(|_| AtomicU8::new(PATTERN)).collect());
            self.driver.pin(memory).ok()?;
            self.guard.book().canaries.free.extend(memory.chunks(SIZE));
        }
        self.guard.book().canaries.free.pop()
    }

    /// Reads the padding of a block whose fill has run. `is_unchanged` is asked afterwards, in case
    /// another thread has given the block a new buffer.
    pub(super) fn check_canary(self, block: &Block, is_unchanged: impl FnOnce() -> bool) {
        let mut bytes = vec![0; block.padding().count()];
        let read = || self.driver.read(self.own_stream(block)?, block.buffer.end, &mut bytes);
        if block.has_canary
            && self.driver.in_context(block.context, read).is_ok()
            && let Some(reach) = reach(bytes.into_iter())
            && is_unchanged()
        {
            let (book, state) = (&mut *self.guard.book(), &mut *self.recorder.lock());
            book.canaries.tell(state, (block.buffer.start, block.made), reach, None);
        }
    }

    /// The last look, at the blocks of contexts that are about to end.
    pub fn check_canaries(self, is_ending: impl Fn(&State, Handle, u32) -> bool) {
        let passes = self.recorder.passes().filter(|_| !self.recorder.saw_fatal());
        let blocks: Vec<Block> = {
            let (book, state) = (&mut *self.guard.book(), &mut *self.recorder.lock());
            book.canaries.collect(state, true);
            let is_filled = |it: &&Block| {
                it.has_canary && it.stream.is_none_or(|id| state.streams.progress(id) > it.made)
            };
            let ending = book.blocks.all().filter(|it| is_ending(state, it.context, it.device));
            ending.filter(is_filled).cloned().collect()
        };
        for block in blocks.iter().filter(|_| passes.is_some()) {
            let is_unchanged = || self.guard.book().blocks.all().any(|it| it.made == block.made);
            self.check_canary(block, is_unchanged);
        }
    }

    /// The block's context must be current.
    fn own_stream(self, block: &Block) -> Status<Handle> {
        let key = (block.context, block.device);
        let known = self.guard.book().canaries.streams.get(&key).copied();
        let stream = known.map_or_else(|| self.driver.create_stream(), Ok)?;
        self.guard.book().canaries.streams.insert(key, stream);
        Ok(stream)
    }
}
