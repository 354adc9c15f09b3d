//! The probe's state, behind one lock that is never held across a call that can block.

pub mod allocations;
pub mod images;
pub mod kernels;
mod reasons;
pub mod streams;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allocations::Allocations;
use images::Images;
use kernels::Kernels;
use reasons::Reasons;
use rustc_hash::{FxHashMap, FxHashSet};
use streams::Streams;

use super::cuda::driver::{Driver, Handle};
use super::host::gate::{Gate, Pass};
use super::host::leaked::Leaked;
use super::host::thread::{self, Errno, Thread};
use super::log::Log;
use super::stacks::native::{Frameworks, NativeStacks};
use super::stacks::python::{Interpreter, PythonStacks};
use crate::arch::unwind::Registers;
use crate::evidence::calls::Owner;
use crate::evidence::calls::Shape;
use crate::evidence::libraries::LIBRARIES;
use crate::wire::MODE_VARIABLE;
use crate::wire::event::{Call, Event, Key};
use crate::wire::hold::POST_MORTEM_VARIABLE;
use crate::wire::shared::Shared;

/// Empty before the first call of CUDA, in a forked child, and after a panic in the probe.
pub static RECORDER: Leaked<Recorder> = Leaked::none();

/// The tensors behind each descriptor. One of cuDNN's graph API has those of all its parts.
pub type Descriptors = FxHashMap<u64, Arc<Vec<Shape>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Record,
    StreamSync,
    Sync,
}

pub struct Recorder {
    pub shared: &'static Shared,
    pub mode: Mode,
    /// Handles are exported, and the first fatal error holds the process.
    pub post_mortem: bool,
    /// When that hold ends at the latest. Zero before and after it.
    pub held_until: AtomicU64,
    pub interpreter: Option<Interpreter>,
    pub reasons: Reasons,
    /// Closed while a stream capture is open.
    pub captures: Gate,
    /// Closed while a context is being destroyed.
    pub teardowns: Gate,
    /// A context takes the probe's events with it. This changes under the lock, with `teardowns` closed.
    pub contexts_ended: AtomicU32,
    pub driver_initialised: AtomicBool,
    /// Who has each library's log.
    pub loggers: [AtomicU8; LIBRARIES.len()],
    state: Mutex<State>,
}

pub struct State {
    pub log: Log,
    pub streams: Streams,
    pub kernels: Kernels,
    pub images: Images,
    /// Kept only for a post-mortem or a rerun.
    pub allocations: Allocations,
    pub descriptors: Descriptors,
    pub turns: Turns,
    pub created_contexts: FxHashSet<Handle>,
    pub owners: FxHashMap<Handle, Owner>,
    /// The context and GPU of each capture that holds `captures` closed.
    pub open_captures: Vec<(Handle, u32)>,
    /// Calls that have returned a fatal error.
    pub echoes: u32,
    native: NativeStacks,
    python: Option<PythonStacks>,
}

/// In a sync mode, threads take turns to submit work.
#[derive(Default)]
pub struct Turns {
    /// When the thread that has the turn took it.
    pub taken: Option<u64>,
    pub last_thread: u32,
    pub waiting: u32,
    /// Kernels that have outlasted a wait.
    pub slow_kernels: FxHashSet<Key>,
}

/// Runs the probe's own code so that the program cannot tell. A panic ends the recording for good.
#[inline]
pub fn as_guest<T>(thread: &Thread, action: impl FnOnce() -> T) -> Option<T> {
    let _errno = Errno::keep();
    let result = thread::with_flag(&thread.busy, true, || catch_unwind(AssertUnwindSafe(action)));
    if let (Err(_), Some(recorder)) = (&result, RECORDER.get()) {
        recorder.shared.header().gave_up.store(1, Relaxed);
        RECORDER.clear();
    }
    result.ok()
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
        let interpreter = Interpreter::find().unwrap_or_else(|gap| {
            log.gap(gap);
            None
        });
        let mut native = NativeStacks::new(interpreter.map(|python| python.evaluator));
        native.list_libraries(&mut log);
        let state = State {
            log,
            streams: Streams::new(&shared.header().pages),
            kernels: Kernels::default(),
            images: Images::default(),
            allocations: Allocations::default(),
            descriptors: Descriptors::default(),
            turns: Turns::default(),
            created_contexts: FxHashSet::default(),
            owners: FxHashMap::default(),
            open_captures: Vec::new(),
            echoes: 0,
            native,
            python: interpreter.map(PythonStacks::new),
        };
        Self {
            shared,
            mode,
            post_mortem: std::env::var_os(POST_MORTEM_VARIABLE).is_some(),
            held_until: AtomicU64::new(0),
            interpreter,
            reasons: Reasons::default(),
            captures: Gate::new(),
            teardowns: Gate::new(),
            contexts_ended: AtomicU32::new(0),
            driver_initialised: AtomicBool::new(false),
            loggers: Default::default(),
            state: Mutex::new(state),
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    /// The lock is held for about a microsecond. Once a thread sleeps on it the standard mutex stops
    /// spinning, and each release then costs a system call.
    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, State> {
        for doublings in 2..10 {
            (0..1 << doublings).for_each(|_| std::hint::spin_loop());
            if let Some(state) = self.try_lock() {
                return state;
            }
        }
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        self.state.try_lock().ok()
    }

    /// While these are held no capture begins and no context ends, so the probe may call the driver.
    #[inline]
    pub fn passes(&self) -> Option<(Pass<'_>, Pass<'_>)> {
        self.teardowns.enter().zip(self.captures.enter())
    }

    pub fn saw_fatal(&self) -> bool {
        self.shared.header().fatal.load(Relaxed) != 0
    }

    /// The kernel's key. The driver is asked about a kernel that is new.
    pub fn kernel_key(&self, driver: &Driver, kernel: Handle) -> Key {
        let known = || self.lock().kernels.key(kernel);
        if kernel != 0 && known().is_none() {
            let (name, parameters) = driver.describe_kernel(kernel);
            let state = &mut *self.lock();
            state.kernels.learn(kernel, name, parameters, state.images.number_of(kernel));
        }
        known().unwrap_or(0)
    }

    pub fn finished(&self, stream: u64, tick: u64) {
        let state = &mut *self.lock();
        state.streams.finish(&mut state.log, stream, tick);
    }
}

impl State {
    /// Takes a tick and the calling thread's stacks. `hint` is anything that tends to go with one
    /// stack, such as the kernel being launched.
    #[inline]
    pub fn stamp(
        &mut self,
        api: &'static str,
        caller: Registers,
        thread: &Thread,
        hint: u64,
        time: u64,
    ) -> (Call<'static>, Frameworks) {
        let Self { log, native, python, .. } = self;
        let own = python.as_mut().map_or(0, |python| python.of_this_thread(log, thread));
        let (native, frameworks) = native.capture(log, caller, thread, own != 0, own ^ hint);
        let known = thread.runs_backward.get().unwrap_or_else(|| thread.is_named(b"pt_autograd"));
        // Older versions of PyTorch do not name these threads.
        let runs_backward = known || own == 0 && frameworks.torch;
        thread.runs_backward.set(Some(runs_backward));
        let backward = match python {
            Some(python) if runs_backward => python.of_backward_caller(log),
            _ => 0,
        };
        let call = Call {
            api,
            tick: log.tick(),
            time,
            thread: thread.id(),
            native,
            python: own,
            backward,
            in_library: thread.library_depth.get() > 0,
        };
        (call, frameworks)
    }

    /// The calling thread's innermost Python frames.
    #[inline]
    pub fn python_stack(&mut self, most: usize) -> Key {
        self.python.as_mut().map_or(0, |python| python.of_a_tensor(&mut self.log, most))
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
