//! What the probe writes into the ring.
//!
//! Order within a process comes from one 64-bit counter, the *clock*. A piece of work takes a tick
//! as its number when its call begins and another when the call returns. Work A was certainly
//! submitted before work B if A's second tick is less than B's number.

use serde::{Deserialize, Serialize};

use super::as_bytes;
use super::python::{Code, Runtime};
use crate::evidence::calls::{ContextMismatch, Device, Library, Memory, Shape, StreamKind};
use crate::evidence::fatbin::Target;
use crate::evidence::gap::Gap;

/// Names a definition by a hash of its contents. Zero means none.
///
/// A definition is written again before it is used if half a ring has passed since the last time,
/// so a reader that lost records recovers, and may forget definitions older than one ring.
pub type Key = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event<'a> {
    Module {
        key: Key,
        path: &'a str,
    },
    /// Frames are module keys and addresses inside the module, innermost first.
    NativeStack {
        key: Key,
        frames: Vec<(Key, u64)>,
    },
    Code {
        key: Key,
        code: Code<'a>,
    },
    /// Frames are code keys and bytecode offsets, innermost first.
    PythonStack {
        key: Key,
        frames: Vec<(Key, u32)>,
    },
    /// `parameters` holds each one's offset and size.
    Kernel {
        key: Key,
        name: &'a str,
        parameters: Vec<(u32, u32)>,
    },
    Libraries {
        paths: Vec<String>,
    },
    Driver {
        version: u32,
    },
    Python {
        runtime: Runtime,
        main_thread: u64,
    },
    Context {
        id: u32,
        device: Device,
    },
    /// The program made a context of its own, beside the primary ones.
    ContextCreated {
        handle: u64,
        #[serde(borrow)]
        call: Call<'a>,
    },
    ContextEnded {
        id: u32,
    },
    Work(Work<'a>),
    /// The call that submitted work `number` came back.
    Returned {
        number: u64,
        tick: u64,
        status: u32,
        has_breadcrumb: bool,
    },
    /// All work that was submitted to the stream before `tick` is finished.
    Finished {
        stream: u64,
        tick: u64,
    },
    /// The same for every stream of a context.
    ContextFinished {
        context: u32,
        tick: u64,
    },
    /// A thread began to wait for one stream, or for a whole context.
    Blocked {
        call: Call<'a>,
        stream: Option<u64>,
        context: Option<u32>,
    },
    Unblocked {
        thread: u32,
    },
    /// The program asked about the stream and was told that it is still busy.
    StillBusy {
        stream: u64,
        time: u64,
    },
    /// The first sight of a fatal error, with the breadcrumbs of each context that it killed.
    Poisoned {
        code: u32,
        time: u64,
        first: bool,
        contexts: Vec<DeadContext>,
    },
    Failed(Box<Failure<'a>>),
    Allocated {
        call: Call<'a>,
        memory: Memory,
        address: u64,
        size: u64,
        device: Option<u32>,
    },
    /// `size` is given where one call can release several allocations.
    Freed {
        call: Call<'a>,
        address: u64,
        size: Option<u64>,
    },
    /// Work went into a graph, or into the capture that will become one.
    Node {
        graph: Graph,
        call: Call<'a>,
        action: Action<'a>,
    },
    CaptureEnded {
        capture: u64,
        graph: u64,
    },
    Instantiated {
        graph: u64,
        executable: u64,
    },
    /// Nodes changed in a way that was not recorded: in one executable, or in any template.
    GraphEdited {
        executable: Option<u64>,
    },
    GraphDestroyed(Graph),
    /// The process is exiting from this place.
    Exiting {
        native: Key,
    },
    Gap(Gap),
    /// Work went to the GPU through a call that the probe does not understand.
    Unrecorded {
        api: &'a str,
        tick: u64,
        /// The caller's context, if it has had other work.
        context: Option<u32>,
    },
    /// The process is part of a rerun with a plan.
    Trial,
    /// The plan made the probe wait here. Work that is not known to be finished was still running.
    SyncPoint,
    /// Work `number` changed watched memory, between these two addresses.
    Changed {
        number: u64,
        time: u64,
        start: u64,
        end: u64,
    },
    /// The padding after a guarded buffer was written to, up to `reach` bytes past the buffer's end.
    Overrun {
        address: u64,
        /// The last tick before the buffer's allocation.
        made: u64,
        reach: u64,
        /// If one launch did it: the first tick after that one's number.
        during: Option<u64>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Graph {
    Capture(u64),
    Template(u64),
    Executable(u64),
}

/// The state of a context when it died.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeadContext {
    pub context: u32,
    /// The number that each slot's stream had reached.
    pub crumbs: Vec<u64>,
    /// For each stream, so that a reader which lost records can tell whether they matter: its id,
    /// the tick before which its work is known to be finished, and the tick of its last work.
    pub streams: Vec<(u64, u64, u64)>,
}

/// Who made a call, and when. Keys are written whole, since a hash gains nothing as a varint.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Call<'a> {
    pub api: &'a str,
    pub tick: u64,
    pub time: u64,
    pub thread: u32,
    #[serde(with = "postcard::fixint::le")]
    pub native: Key,
    #[serde(with = "postcard::fixint::le")]
    pub python: Key,
    /// The Python stack of the thread that waits for this backward pass.
    #[serde(with = "postcard::fixint::le")]
    pub backward: Key,
    /// The call was made by a wrapped library, such as cuDNN.
    pub in_library: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Work<'a> {
    #[serde(borrow)]
    pub call: Call<'a>,
    pub stream: Option<Stream>,
    /// A breadcrumb goes before it: the GPU writes the work's number once it may start.
    pub has_breadcrumb: bool,
    /// Its place among the process's kernel and graph launches, or zero.
    pub launch: u64,
    pub action: Action<'a>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Stream {
    pub id: u64,
    pub kind: StreamKind,
    pub context: u32,
    /// The context's page of breadcrumbs, and the stream's slot in it.
    pub crumb: Option<(u16, u16)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action<'a> {
    Kernel {
        #[serde(with = "postcard::fixint::le")]
        kernel: Key,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u32,
        #[serde(serialize_with = "as_bytes")]
        parameters: &'a [u8],
        /// A programmatic dependent launch, which may start before the kernel ahead of it ends.
        early: bool,
        cluster: Option<[u32; 3]>,
        cooperative: bool,
        /// The number of the image that the kernel came from.
        module: Option<u32>,
    },
    Graph {
        executable: u64,
    },
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    Fill {
        to: u64,
        bytes: u64,
    },
    /// The stream waits for an event: for what another stream was given before a tick.
    Wait {
        on: Option<(u64, u64)>,
    },
    /// Work that cannot fault, such as a host callback or a stream-ordered free.
    Other,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure<'a> {
    #[serde(borrow)]
    pub call: Call<'a>,
    pub library: Library,
    pub code: u32,
    /// The work that the call was to submit.
    pub work: Option<u64>,
    pub device: Option<Device>,
    pub arguments: Vec<u64>,
    /// The tensors behind arguments, by the argument's position.
    pub shapes: Vec<(u32, Shape)>,
    /// What the library or the driver logged during the call.
    pub reason: String,
    /// The GPU code in an image that did not load.
    pub targets: Vec<Target>,
    /// The card's free bytes, after a failure that may be for want of memory.
    pub free_memory: Option<u64>,
    /// The most threads a block of the kernel may have.
    pub thread_limit: Option<u32>,
    pub mismatch: Option<ContextMismatch>,
    /// If PyTorch's allocator is what failed.
    pub pool: Option<PoolTotals>,
}

/// In bytes, as PyTorch's allocator counts them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PoolTotals {
    pub device: u32,
    pub requested: u64,
    pub allocated: u64,
    pub reserved: u64,
}
