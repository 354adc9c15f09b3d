//! The probe's state, behind one lock that is never held across a call that can block.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::calls::{
    Invocation, descriptors::Descriptors, failure::Reasons, kernels::Kernels, library::Logs,
};
use super::driver::Handle;
use super::gate::Gate;
use super::native::{Frameworks, NativeStacks};
use super::python::{Interpreter, PythonStacks};
use super::serial::Serial;
use super::streams::Streams;
use super::thread::Thread;
use super::trial::Trial;
use crate::wire::event::{Call, Event, Key};
use crate::wire::ring::Ring;
use crate::wire::shared::Shared;
use crate::wire::unwind::Registers;
use crate::wire::{self, MODE_VARIABLE};

/// Caches are emptied when they reach this many entries, which bounds the probe's memory.
pub const CACHE_LIMIT: usize = 28_000;
const LONGEST_RECORD: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Record,
    StreamSync,
    Sync,
}

pub struct Recorder {
    pub shared: &'static Shared,
    pub mode: Mode,
    pub interpreter: Option<Interpreter>,
    pub reasons: Mutex<Reasons>,
    /// Closed while a stream capture is open.
    pub captures: Gate,
    /// Closed while a context is being destroyed.
    pub teardowns: Gate,
    /// How many hardware queues a context's streams share.
    pub queues: usize,
    /// The driver has been initialised.
    pub greeted: AtomicBool,
    pub logs: Logs,
    pub trial: Option<Trial>,
    state: Mutex<State>,
}

pub struct State {
    pub log: Log,
    pub streams: Streams,
    pub kernels: Kernels,
    pub descriptors: Descriptors,
    pub serial: Serial,
    pub created_contexts: FxHashSet<Handle>,
    /// The context and GPU of each capture that holds `captures` closed.
    pub open_captures: Vec<(Handle, u32)>,
    /// Calls that have returned a fatal error.
    pub echoes: u32,
    native: NativeStacks,
    python: Option<PythonStacks>,
}

impl Recorder {
    pub fn new(shared: Shared) -> Self {
        let shared: &'static Shared = Box::leak(Box::new(shared));
        let mode = match std::env::var(MODE_VARIABLE).as_deref() {
            Ok("sync") => Mode::Sync,
            Ok("stream-sync") => Mode::StreamSync,
            _ => Mode::Record,
        };
        let mut log = Log::new(shared.ring());
        let interpreter = Interpreter::find().unwrap_or_else(|reason| {
            log.gap(&reason);
            None
        });
        let trial = Trial::from_environment().inspect(|_| log.write(&Event::Trial));
        let mut native = NativeStacks::new(interpreter.map(|python| python.evaluator));
        native.list_libraries(&mut log);
        let state = State {
            log,
            streams: Streams::new(shared.header()),
            kernels: Kernels::default(),
            descriptors: Descriptors::default(),
            serial: Serial::default(),
            created_contexts: FxHashSet::default(),
            open_captures: Vec::new(),
            echoes: 0,
            native,
            python: interpreter.map(PythonStacks::new),
        };
        Self {
            shared,
            mode,
            interpreter,
            reasons: Mutex::default(),
            captures: Gate::new(),
            teardowns: Gate::new(),
            queues: super::fence::hardware_queues(),
            greeted: AtomicBool::new(false),
            logs: Logs::default(),
            trial,
            state: Mutex::new(state),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        self.state.try_lock().ok()
    }

    pub fn saw_fatal(&self) -> bool {
        self.shared.header().fatal.load(Relaxed) != 0
    }

    pub fn finished(&self, stream: u64, tick: u64) {
        let state = &mut *self.lock();
        state.streams.finish(&mut state.log, stream, tick);
    }
}

impl State {
    /// Takes a tick and the calling thread's stacks.
    pub fn stamp(&mut self, call: &Invocation<'_>, time: u64) -> (Call<'static>, Frameworks) {
        let Self { log, native, python, .. } = self;
        let own = python.as_mut().map_or(0, |python| python.of_this_thread(log, call.thread));
        let (native, frameworks) = native.capture(
            log,
            call.arguments.frame.caller(),
            call.thread,
            own != 0,
            own ^ call.subject(),
        );
        let known =
            call.thread.runs_backward.get().unwrap_or_else(|| call.thread.is_named(b"pt_autograd"));
        // Older versions of PyTorch do not name these threads.
        let runs_backward = known || own == 0 && frameworks.torch;
        call.thread.runs_backward.set(Some(runs_backward));
        let backward = python
            .as_mut()
            .filter(|_| runs_backward)
            .map_or(0, |python| python.of_backward_caller(log));
        let call = Call {
            api: &call.hook.name,
            tick: log.tick(),
            time,
            thread: call.thread.id(),
            native,
            python: own,
            backward,
            in_library: call.thread.library_depth.get() > 0,
        };
        (call, frameworks)
    }

    pub fn stamp_now(&mut self, call: &Invocation<'_>) -> Call<'static> {
        self.stamp(call, wire::now()).0
    }

    pub fn note_exit(&mut self, here: Registers, thread: &Thread) {
        let (native, _) = self.native.capture(&mut self.log, here, thread, false, 0);
        self.list_libraries();
        self.log.write(&Event::Exiting { native });
    }

    pub fn list_libraries(&mut self) {
        self.native.list_libraries(&mut self.log);
    }
}

/// The writing end of the ring.
pub struct Log {
    ring: Ring<'static>,
    buffer: Vec<u8>,
    clock: u64,
    /// Where in the ring each definition was last written.
    defined: FxHashMap<Key, u64>,
    told: FxHashSet<Key>,
}

impl Log {
    fn new(ring: Ring<'static>) -> Self {
        Self {
            ring,
            buffer: vec![0; LONGEST_RECORD],
            clock: 0,
            defined: FxHashMap::default(),
            told: FxHashSet::default(),
        }
    }

    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Only definitions can be too long to write, and the reader treats a missing one as unknown.
    pub fn write(&mut self, event: &Event<'_>) {
        if let Ok(record) = postcard::to_slice(event, &mut self.buffer) {
            self.ring.write(record);
        }
    }

    /// Whether a definition is recent enough to refer to.
    pub fn holds(&self, key: Key) -> bool {
        self.defined.get(&key).is_some_and(|at| self.ring.head() - at < self.ring.capacity() / 2)
    }

    /// Whether the caller must now write this definition.
    pub fn needs(&mut self, key: Key) -> bool {
        if self.holds(key) {
            return false;
        }
        if self.defined.len() >= CACHE_LIMIT {
            self.defined.clear();
        }
        self.defined.insert(key, self.ring.head());
        true
    }

    /// Says, once, what cannot be recorded.
    pub fn gap(&mut self, text: &str) {
        if self.told.len() < 64 && self.told.insert(key_of(text)) {
            self.write(&Event::Gap { text });
        }
    }
}

pub fn key_of(value: impl Hash) -> Key {
    mix(0, FxBuildHasher.hash_one(value))
}

/// Adds a word to a key. Keys stand for their contents, so this mixes better than a table's hash.
#[inline]
pub fn mix(key: Key, word: u64) -> Key {
    let product = u128::from(key ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
