//! Takes pages from the driver while the GPU can spare them, and gives them back.

use super::Allocator;
use super::blocks::{Block, Usage};
use crate::arch::unwind::Registers;
use crate::codes::CudaError;
use crate::evidence::calls::{Memory, Unguarded};
use crate::preload::cuda::driver::{Handle, Properties};
use crate::preload::state::State;
use crate::preload::state::allocations::{Allocation, Export};
use crate::wire;
use crate::wire::event::{Call, Event};
use crate::wire::hold::Live;

/// What live buffers leave unused in their pages cannot be given back, so it is kept to this
/// fraction of the GPU's free memory.
const WASTE_OF_FREE: u64 = 8;
/// This fraction of the GPU is left to the driver, to libraries and to a post-mortem's reader.
const RESERVE_OF_TOTAL: u64 = 16;
/// While streams are far behind, blocks that wait for them may take this fraction of the GPU.
const SPARE_OF_TOTAL: u64 = 3;
/// Spare blocks are kept up to this many bytes, or up to the peak of the live ones.
const SPARE_KEPT: u64 = 1 << 30;
/// Microseconds. Asking the driver how much is free takes longer than a launch.
const ASK_AGAIN_AFTER: u64 = 10_000;
const QUARANTINED_BLOCKS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Gpu {
    pub page: u64,
    properties: Properties,
    /// Why nothing on it can be guarded.
    unfit: Option<Unguarded>,
    /// As of the last time that pages were asked for.
    free: u64,
    pub total: u64,
    /// When that was, and the size that there was no room for.
    short_of: Option<(u64, u64)>,
}

impl Gpu {
    pub fn has_room_to_waste(&self, usage: &Usage, bytes: u64) -> bool {
        bytes == 0 || usage.live - usage.asked + bytes <= (self.free + usage.spare) / WASTE_OF_FREE
    }
}

impl Allocator<'_> {
    /// A GPU that is new gets access to the others' blocks, since a copy or a peer may need that.
    pub(super) fn gpu(self, device: u32) -> Result<Gpu, Unguarded> {
        let known = self.guard.book().gpus.get(&device).copied();
        let gpu = known.unwrap_or_else(|| {
            let properties = self.driver.properties(device);
            let page = self.driver.page_size(&properties).unwrap_or(0);
            let unfit = match page {
                0 => Some(Unguarded::Refused),
                // Between such GPUs, `cudaMemcpy` cannot be relied on for virtual memory.
                _ => (!self.driver.is_peer_of_all(device)).then_some(Unguarded::Shared),
            };
            let gpu = Gpu { page, properties, unfit, free: 0, total: u64::MAX, short_of: None };
            let blocks: Vec<_> = {
                let book = &mut *self.guard.book();
                book.gpus.insert(device, gpu);
                book.blocks.all().map(|block| block.pages.clone()).collect()
            };
            blocks.iter().for_each(|pages| _ = self.driver.allow(pages, device));
            gpu
        });
        gpu.unfit.map_or(Ok(gpu), Err)
    }

    /// A new block, for a buffer of this size.
    pub(super) fn map(
        self,
        size: u64,
        (context, device): (Handle, u32),
        stream: Option<u64>,
    ) -> Result<Block, Unguarded> {
        let gpu = self.make_room(device, size)?;
        let length = size.next_multiple_of(gpu.page);
        let why = |error| match error {
            CudaError::OUT_OF_MEMORY => Unguarded::MemoryShort,
            _ => Unguarded::Refused,
        };
        let reserved = self.driver.reserve(length + 2 * gpu.page).map_err(why)?;
        let pages = reserved.start + gpu.page..reserved.end - gpu.page;
        let handle = self.driver.map_new(&pages, &gpu.properties).map_err(why);
        let handle = handle.inspect_err(|_| self.driver.unreserve(&reserved))?;
        let peers: Vec<u32> = self.guard.book().gpus.keys().copied().collect();
        for peer in peers.into_iter().filter(|&peer| peer != device) {
            let _ = self.driver.allow(&pages, peer);
        }

        let (address, memory, state) = (pages.start, Memory::Mapped, &mut *self.recorder.lock());
        // To the ledger it is a segment that tensors are cut from. `cuMemAlloc` records its own buffer.
        if stream.is_some() {
            let (call, device) = (self.stamp(state, "cuMemMap"), Some(device));
            state.log.write(&Event::Allocated { call, memory, address, size: length, device });
        }
        let (live, tick) =
            (Live { address, size: length, memory, identity: None }, state.log.tick());
        let owner = (context, device);
        state.allocations.add(Allocation { live, export: Export::OnDemand, tick, owner });
        Ok(Block {
            pages,
            reserved,
            handle,
            device,
            context,
            stream,
            buffer: 0..0,
            made: tick,
            has_canary: false,
            is_lent: false,
        })
    }

    /// Gives back spare blocks if there are too many, or if that is the only way.
    fn make_room(self, device: u32, size: u64) -> Result<Gpu, Unguarded> {
        let (mut gpu, usage) = (self.gpu(device)?, *self.guard.book().blocks.usage(device));
        let length = size.next_multiple_of(gpu.page);
        let now = wire::now();
        if gpu
            .short_of
            .is_some_and(|(then, refused)| now < then + ASK_AGAIN_AFTER && length >= refused)
        {
            return Err(Unguarded::MemoryShort);
        }
        let (free, total) = self.driver.free_and_total_memory().map_err(|_| Unguarded::Refused)?;
        let needed = length.saturating_add(total / RESERVE_OF_TOTAL);
        let surplus = usage.spare.saturating_sub(usage.most_live.max(SPARE_KEPT));
        let released = self.release_finished(device, surplus.max(needed.saturating_sub(free)));
        (gpu.free, gpu.total) = (free + released, total);
        let usage = Usage { spare: usage.spare.saturating_sub(released), ..usage };
        let has_room = gpu.free >= needed
            && usage.spare <= usage.most_live.max(total / SPARE_OF_TOTAL)
            && gpu.has_room_to_waste(&usage, length - size);
        gpu.short_of = (!has_room).then_some((now, length));
        self.guard.book().gpus.insert(device, gpu);
        if has_room { Ok(gpu) } else { Err(Unguarded::MemoryShort) }
    }

    /// Releases about this many bytes of the blocks that every stream is done with.
    fn release_finished(self, device: u32, bytes: u64) -> u64 {
        if bytes == 0 {
            return 0;
        }
        let blocks = {
            let (book, state) = (&mut *self.guard.book(), &*self.recorder.lock());
            let horizon = self.horizon(state, None);
            // The probe's own work on a block makes no stream look busy.
            let is_passed = |block: &Block| {
                block.stream.is_none_or(|id| state.streams.progress(id) > block.made)
            };
            let is_done = |freed, block: &Block| {
                block.device == device && freed <= horizon && is_passed(block)
            };
            book.blocks.take_spare(bytes, is_done)
        };
        self.release(blocks)
    }

    /// Waits for the current context, as freeing its memory would, and releases its spare blocks.
    pub fn release_spare(self) -> u64 {
        let (Some(_passes), Some(context)) =
            (self.recorder.passes(), self.driver.current_context())
        else {
            return 0;
        };
        let tick = self.recorder.lock().log.tick();
        if self.spare_bytes() == 0 || self.driver.synchronize().is_err() {
            return 0;
        }
        let blocks = {
            let (book, state) = (&mut *self.guard.book(), &mut *self.recorder.lock());
            if let Some(id) = state.streams.context_of(context) {
                state.streams.finish_context(&mut state.log, id, tick);
            }
            let horizon = state.streams.horizon(None).min(tick);
            book.blocks.take_spare(u64::MAX, |freed, it| it.context == context && freed <= horizon)
        };
        self.release(blocks)
    }

    /// On the current GPU.
    pub(super) fn spare_bytes(self) -> u64 {
        self.driver
            .current_device()
            .map_or(0, |device| self.guard.book().blocks.usage(device).spare)
    }

    /// Virtual memory would outlive its context, where the program's own buffers do not.
    pub fn end_contexts(self, is_ended: impl Fn(Handle, u32) -> bool) {
        let blocks = {
            let book = &mut *self.guard.book();
            book.canaries.end_contexts(&is_ended);
            let is_gone = |block: &Block| is_ended(block.context, block.device);
            let mut blocks = book.blocks.take_spare(u64::MAX, |_, block| is_gone(block));
            let live = book.blocks.all().filter(|block| is_gone(block));
            let addresses: Vec<u64> = live.map(|block| block.buffer.start).collect();
            blocks.extend(addresses.into_iter().filter_map(|address| book.blocks.remove(address)));
            blocks
        };
        self.release(blocks.into_iter().map(|block| Block { has_canary: false, ..block }));
    }

    /// Unmaps blocks that no work can still use, and gives their size.
    pub(super) fn release(self, blocks: impl IntoIterator<Item = Block>) -> u64 {
        let release = |block: Block| {
            self.check_canary(&block, || true);
            self.take_back(&block);
            {
                let state = &mut *self.recorder.lock();
                let (call, address) = (self.stamp(state, "cuMemUnmap"), block.pages.start);
                state.allocations.free(block.pages.clone(), call.tick);
                if block.stream.is_some() {
                    state.log.write(&Event::Freed { call, address, size: None });
                }
            }
            self.driver.unmap(&block.pages, block.handle);
            let oldest = {
                let quarantine = &mut self.guard.book().quarantine;
                quarantine.push_back(block.reserved.clone());
                if quarantine.len() > QUARANTINED_BLOCKS { quarantine.pop_front() } else { None }
            };
            oldest.inspect(|range| self.driver.unreserve(range));
            block.size()
        };
        blocks.into_iter().map(release).sum()
    }

    fn stamp(self, state: &mut State, api: &'static str) -> Call<'static> {
        state.stamp(api, Registers::here(), self.thread, 0, wire::now()).0
    }
}
