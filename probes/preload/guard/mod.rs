//! Guard mode: each buffer gets pages of its own, and ends where they do.
//!
//! This is the one place where the probe answers calls itself. It may always decline, and the
//! program then gets what it would have got. docs/guard.md has the reasons for the limits.

mod blocks;
pub mod calls;
mod canary;
mod pages;
mod sharing;

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use blocks::{Block, Blocks};
use rustc_hash::FxHashMap;

use super::cuda::driver::{self, Driver, Handle};
use super::host::leaked::Leaked;
use super::host::thread::{self, Thread};
use super::state::{RECORDER, Recorder, State, as_guest};
use crate::evidence::calls::Unguarded;
use crate::wire::guard::GUARD_VARIABLE;

/// Empty in other modes, before the first call of CUDA and in a forked child.
pub static GUARD: Leaked<Guard> = Leaked::none();
/// How many private pools PyTorch is allocating to.
pub static PRIVATE_POOLS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The thread is in a framework's allocator, for a buffer that has been counted as unguarded.
    static DECLINED: Cell<bool> = const { Cell::new(false) };
}

pub struct Guard {
    at_start: bool,
    book: Mutex<Book>,
}

/// Its lock is taken before the recorder's, and is not held across a call of the driver either.
#[derive(Default)]
struct Book {
    blocks: Blocks,
    gpus: FxHashMap<u32, pages::Gpu>,
    /// The addresses of released blocks, the oldest first. While they stay reserved, a use after
    /// free faults.
    quarantine: VecDeque<Range<u64>>,
    canaries: canary::Canaries,
    /// Other processes' blocks, by the address that the program was given.
    borrowed: FxHashMap<u64, sharing::Borrowed>,
}

/// The guard at work, on one thread.
#[derive(Clone, Copy)]
pub struct Allocator<'a> {
    pub guard: &'static Guard,
    pub recorder: &'static Recorder,
    pub driver: &'a Driver,
    pub thread: &'a Thread,
}

impl Guard {
    pub fn from_environment() -> Option<Self> {
        let at_start = std::env::var_os(GUARD_VARIABLE)? == "start";
        Some(Self { at_start, book: Mutex::default() })
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a live buffer of its own starts there.
    pub fn holds(&self, address: u64) -> bool {
        self.book().blocks.get(address).is_some()
    }

    /// The bytes of a GPU's buffers and of its pages, each followed by its peak.
    pub fn statistics(&self, device: u32, resets_peaks: bool) -> [u64; 4] {
        let book = &mut *self.book();
        let usage = book.blocks.usage(device);
        let now = [usage.asked, usage.live + usage.spare];
        if resets_peaks {
            usage.peaks = now;
        }
        [now[0], usage.peaks[0], now[1], usage.peaks[1]]
    }
}

/// For calls that come from a framework and not through the driver. None in other modes.
pub fn with<T>(action: impl FnOnce(Allocator<'_>) -> T) -> Option<T> {
    let (guard, recorder) = (GUARD.get()?, RECORDER.get()?);
    thread::with(|thread| {
        let act = || Some(action(Allocator { guard, recorder, driver: driver::get()?, thread }));
        as_guest(thread, act).flatten()
    })
}

/// Runs a framework's own allocator for a buffer that was declined.
pub fn declined<T>(allocate: impl FnOnce() -> T) -> T {
    DECLINED.with(|flag| thread::with_flag(flag, true, allocate))
}

impl Allocator<'_> {
    /// A buffer whose first use will be on this stream, as a framework's allocator gives them.
    pub fn allocate_tensor(self, size: u64, device: u32, stream: Handle) -> Option<u64> {
        let allocate = || {
            if PRIVATE_POOLS.load(Relaxed) > 0 {
                return Err(Unguarded::Graph);
            }
            // The runtime makes the GPU's context current only when it first needs to.
            let context = match self.driver.current_context() {
                Some(context) if self.driver.current_device() == Some(device) => context,
                _ => self.driver.primary_context(device).map_err(|_| Unguarded::Refused)?,
            };
            let inside = || Ok(self.allocate(size, (context, device), Some(stream)));
            self.driver.in_context(context, inside).unwrap_or(Err(Unguarded::Refused))
        };
        self.count(size, allocate())
    }

    fn count(self, size: u64, address: Result<u64, Unguarded>) -> Option<u64> {
        let counters = &self.recorder.shared.header().guard;
        match address {
            Ok(_) => counters.guarded.add(size),
            // It will fail anyway, so nothing runs unguarded.
            Err(Unguarded::MemoryShort)
                if self.guard.book().gpus.values().all(|gpu| size > gpu.total) => {}
            Err(why) => counters.unguarded(why).add(size),
        }
        address.ok()
    }

    /// `owner` is the current context and its GPU. With no stream, any may use the buffer at once.
    fn allocate(
        self,
        size: u64,
        owner: (Handle, u32),
        stream: Option<Handle>,
    ) -> Result<u64, Unguarded> {
        let _passes = self.recorder.passes().ok_or(Unguarded::Graph)?;
        let id = stream.map(|stream| self.driver.stream_id(stream)).transpose();
        let id = id.map_err(|_| Unguarded::Refused)?;
        let gpu = self.gpu(owner.1)?;
        let pages = size.checked_next_multiple_of(gpu.page).ok_or(Unguarded::MemoryShort)?;
        let spare = {
            let (book, state) = (&mut *self.guard.book(), &mut *self.recorder.lock());
            book.canaries.collect(state, false);
            let has_room = gpu.has_room_to_waste(book.blocks.usage(owner.1), pages - size);
            id.filter(|_| has_room)
                .and_then(|id| book.blocks.reuse(id, pages, self.horizon(state, Some(id))))
        };
        let old = match spare {
            Some(block) => block,
            None => self.map(size, owner, id)?,
        };
        let buffer = old.place(size, self.guard.at_start);
        let mut block = Block { buffer, made: self.recorder.lock().log.tick(), ..old.clone() };
        block.has_canary = self.renew_canary(&old, &block, stream);
        let (address, book) = (block.buffer.start, &mut *self.guard.book());
        book.blocks.add(block);
        self.recorder.shared.header().guard.extra_bytes.store(book.blocks.extra_bytes(), Relaxed);
        Ok(address)
    }

    /// Frees a buffer that work may still be using. False if it is not guarded.
    pub fn free_later(self, address: u64) -> bool {
        let blocks = &mut self.guard.book().blocks;
        let Some(block) = blocks.remove(address) else { return false };
        blocks.put_aside(block, self.recorder.lock().log.tick());
        true
    }

    /// The tick before which the work of all streams but one is known to be finished.
    fn horizon(self, state: &State, except: Option<u64>) -> u64 {
        let has_unrecorded_work = self.recorder.shared.header().unrecorded.load(Relaxed) != 0;
        if has_unrecorded_work { 0 } else { state.streams.horizon(except) }
    }
}
