//! The probe's table of contexts, streams and events. Nothing here calls the driver.

use rustc_hash::FxHashMap;

use crate::evidence::calls::{Device, StreamKind};
use crate::preload::cuda::driver::Handle;
use crate::preload::log::{CACHE_LIMIT, Log};
use crate::wire::event::{self, Event};
use crate::wire::shared::{PAGES, Page, SLOTS};

/// Microseconds after its last call, which may have been a wait that is still pending.
const ACTIVE_FOR: u64 = 1_000_000;
const STREAM_LIMIT: usize = PAGES * SLOTS + 4096;

pub struct Context {
    pub handle: Handle,
    pub id: u32,
    pub device: Device,
    /// Some thread has tried, or is trying, to set up `crumbs`.
    pub tried: bool,
    pub page: Option<u16>,
    pub crumbs: Option<Crumbs>,
    pub poisoned: bool,
    /// How many of its streams take part in the legacy stream's implicit waits.
    pub blocking_streams: u32,
    /// At least as many as it has active streams.
    pub active: usize,
    pub slots_made: u16,
    /// How many hardware queues its streams share.
    pub queues: usize,
}

impl Context {
    /// Whether the probe can leave work waiting without holding up another stream, or being held up.
    pub fn has_spare_queue(&self) -> bool {
        self.active + 1 < self.queues
    }
}

pub struct Crumbs {
    /// The page's address for the GPU.
    pub address: u64,
    /// A context has one side stream, lent to one stream at a time.
    pub side: Handle,
    pub side_owner: u64,
    /// The slot and number of the last write that the side stream was given.
    pub side_last: (u16, u64),
}

/// A place for breadcrumbs, and an event to go with it.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: u16,
    pub event: Handle,
}

pub struct Stream {
    pub kind: StreamKind,
    pub context: u32,
    pub slot: Option<Slot>,
    /// The numbers of its last two breadcrumbs, the older first.
    pub last_crumbs: [u64; 2],
    pub refuses_crumbs: bool,
    pub refuses_events: bool,
    /// Calls that are submitting work to it now, and when the first of them began.
    pub callers: u32,
    pub entered: u64,
    /// Two of those calls have overlapped.
    pub crowded: bool,
    /// The tick at which the last work that can fault was submitted.
    pub last_work: u64,
    /// Work from before this tick is known to be finished.
    pub finished: u64,
    /// When the slot's event fires, work from before this tick is finished.
    pub covered: u64,
    /// Nothing has gone onto the stream since the slot's event was recorded.
    pub event_is_last: bool,
    /// A sync mode gave up waiting for work that is still unfinished.
    pub stalled: bool,
    pub told_busy: u64,
}

impl Stream {
    pub fn is_idle(&self) -> bool {
        self.finished > self.last_work
    }

    /// Whether it may be holding a hardware queue.
    pub fn is_active(&self, now: u64) -> bool {
        !self.is_idle() || self.entered > 0 && now - self.entered < ACTIVE_FOR
    }

    /// The event whose firing would be news.
    pub fn open_event(&self) -> Option<Handle> {
        (self.covered > self.finished).then_some(self.slot?.event)
    }
}

pub struct Streams {
    pub pages: &'static [Page],
    pub contexts: Vec<Context>,
    /// By the driver's id, which unlike a handle is never reused.
    pub by_id: FxHashMap<u64, Stream>,
    /// The stream and tick at which each of the program's events was recorded.
    events: FxHashMap<Handle, (u64, u64)>,
    contexts_seen: u32,
    pub last_poll: u64,
}

impl Streams {
    pub fn new(pages: &'static [Page]) -> Self {
        let (contexts, by_id, events) = Default::default();
        Self { pages, contexts, by_id, events, contexts_seen: 0, last_poll: 0 }
    }

    pub fn page(&self, index: u16) -> &'static Page {
        &self.pages[usize::from(index)]
    }

    pub fn context(&mut self, id: u32) -> Option<&mut Context> {
        self.contexts.iter_mut().find(|context| context.id == id)
    }

    pub fn context_of(&self, handle: Handle) -> Option<u32> {
        self.contexts.iter().find(|context| context.handle == handle).map(|context| context.id)
    }

    pub fn stream_and_context(&mut self, id: u64) -> Option<(&mut Stream, &mut Context)> {
        let stream = self.by_id.get_mut(&id)?;
        let context = self.contexts.iter_mut().find(|context| context.id == stream.context)?;
        Some((stream, context))
    }

    pub fn add_context(&mut self, handle: Handle, device: Device, queues: usize) -> u32 {
        self.contexts_seen += 1;
        let id = self.contexts_seen;
        // Pages go round, so that one rests for a while before it is used again.
        let is_free = |page: &u16| self.contexts.iter().all(|context| context.page != Some(*page));
        let page = (0..PAGES).map(|step| ((id as usize + step) % PAGES) as u16).find(is_free);
        self.contexts.push(Context {
            handle,
            id,
            device,
            tried: false,
            page,
            crumbs: None,
            poisoned: false,
            blocking_streams: 0,
            active: 0,
            slots_made: 0,
            queues,
        });
        id
    }

    pub fn end_context(&mut self, log: &mut Log, id: u32) {
        self.contexts.retain(|context| context.id != id);
        self.by_id.retain(|_, stream| stream.context != id);
        log.write(&Event::ContextEnded { id });
    }

    pub fn add_stream(&mut self, id: u64, kind: StreamKind, context: u32) {
        if self.by_id.contains_key(&id) {
            return;
        }
        if self.by_id.len() >= STREAM_LIMIT.min(self.contexts.len() * SLOTS + 4096) {
            self.by_id.retain(|_, stream| stream.slot.is_some() || stream.callers > 0);
        }
        if kind != StreamKind::NonBlocking
            && let Some(context) = self.context(context)
        {
            context.blocking_streams = context.blocking_streams.saturating_add(1);
        }
        let stream = Stream {
            kind,
            context,
            slot: None,
            last_crumbs: [0; 2],
            refuses_crumbs: false,
            refuses_events: false,
            callers: 0,
            entered: 0,
            crowded: false,
            last_work: 0,
            finished: 1,
            covered: 0,
            event_is_last: false,
            stalled: false,
            told_busy: 0,
        };
        self.by_id.insert(id, stream);
    }

    /// Takes the slot of the stream that has been idle longest. Numbers only grow, so whatever the
    /// old stream left in the slot is less than the number of any work of the new one.
    pub fn reclaim_slot(&mut self, context: u32) -> Option<Slot> {
        let spare = |stream: &&mut Stream| {
            stream.context == context
                && stream.slot.is_some()
                && stream.callers == 0
                && stream.is_idle()
        };
        let stream = self.by_id.values_mut().filter(spare).min_by_key(|stream| stream.entered)?;
        stream.event_is_last = false;
        stream.covered = 0;
        stream.last_crumbs = [0; 2];
        stream.slot.take()
    }

    /// The tick before which a stream's work is known to be finished.
    pub fn progress(&self, id: u64) -> u64 {
        let Some(stream) = self.by_id.get(&id) else { return 0 };
        let page = self.contexts.iter().find(|it| it.id == stream.context).and_then(|it| it.page);
        let crumb =
            page.zip(stream.slot).map(|(page, slot)| self.page(page).reached(slot.index.into()));
        stream.finished.max(crumb.unwrap_or(0))
    }

    /// The same for all streams but one.
    pub fn horizon(&self, except: Option<u64>) -> u64 {
        let busy = self.by_id.iter().filter(|(_, stream)| !stream.is_idle() || stream.callers > 0);
        let others = busy.filter(|&(&id, _)| Some(id) != except);
        others.map(|(&id, _)| self.progress(id)).min().unwrap_or(u64::MAX)
    }

    pub fn count_active(&mut self, now: u64) {
        for context in &mut self.contexts {
            context.active = self
                .by_id
                .values()
                .filter(|stream| stream.context == context.id && stream.is_active(now))
                .count();
        }
    }

    pub fn describe(&mut self, id: u64) -> Option<event::Stream> {
        let (stream, context) = self.stream_and_context(id)?;
        let crumb = match (&context.crumbs, context.page, stream.slot) {
            (Some(_), Some(page), Some(slot)) => Some((page, slot.index)),
            _ => None,
        };
        Some(event::Stream { id, kind: stream.kind, context: context.id, crumb })
    }

    pub fn finish(&mut self, log: &mut Log, id: u64, tick: u64) {
        if let Some(stream) = self.by_id.get_mut(&id).filter(|stream| tick > stream.finished) {
            stream.finished = tick;
            stream.stalled &= !stream.is_idle();
            log.write(&Event::Finished { stream: id, tick });
        }
    }

    pub fn finish_context(&mut self, log: &mut Log, context: u32, tick: u64) {
        for stream in self.by_id.values_mut().filter(|stream| stream.context == context) {
            stream.finished = stream.finished.max(tick);
            stream.stalled &= !stream.is_idle();
        }
        log.write(&Event::ContextFinished { context, tick });
    }

    /// One of the probe's own events in a context, through which to ask whether that still lives.
    pub fn recorded_event(&self, context: u32) -> Option<Handle> {
        let used =
            self.by_id.values().filter(|stream| stream.context == context && stream.covered > 0);
        used.filter_map(|stream| stream.slot).map(|slot| slot.event).next()
    }

    pub fn event(&self, event: Handle) -> Option<(u64, u64)> {
        self.events.get(&event).copied()
    }

    pub fn set_event(&mut self, event: Handle, place: Option<(u64, u64)>) {
        if self.events.len() >= CACHE_LIMIT {
            self.events.clear();
        }
        match place {
            Some(place) => self.events.insert(event, place),
            None => self.events.remove(&event),
        };
    }
}
