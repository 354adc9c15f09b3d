//! What happened when saved launches were made again, alone, with one thing changed at a time.

mod conclusion;

pub use conclusion::{Conclusion, Decider, Limit, Outcome};
use serde::{Deserialize, Serialize};

use super::dump::Dump;
use super::log::DeviceAssert;

pub const FILE: &str = "replays.json";

/// The saved launches that may have caused a failure.
#[derive(Debug, Clone)]
pub struct Suspects {
    /// An index into the run's scenes.
    pub scene: usize,
    /// Indices into that scene's launches.
    pub launches: Vec<usize>,
    pub failure: Failure,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Replays {
    /// The process whose launches these are.
    pub pid: u32,
    /// How the program failed.
    pub original: Failure,
    /// The launches to be replayed, as indices into those of the process's scene.
    pub candidates: Vec<usize>,
    /// In the order in which they were made.
    pub list: Vec<Replay>,
    /// Why the search ended before it had run its course.
    pub stopped: Option<Stopped>,
    /// The extract of the core dump that a `Change::Dump` left.
    pub dump: Option<Dump>,
    /// The module of the last launch that was searched has no variable that could be a null pointer.
    pub has_no_variables: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    /// One of the candidates.
    pub launch: usize,
    pub change: Change,
    /// The memory was not at the program's addresses.
    pub moved: bool,
    pub ending: Ending,
    /// With any wait for a new process and context.
    pub ms: u64,
}

/// How a replay differs from the launch that was saved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Nothing,
    /// The driver writes a core dump. The grid is cut to `MOST_THREADS_DUMPED`.
    Dump,
    /// Memory outside these ranges is zero, except for the pointers in it.
    Keep(Vec<std::ops::Range<u64>>),
    /// The entry, and every other of its buffer with the same value, gets this value.
    Replace(Entry, i64),
    /// The entry gets this value, and the rest of the buffer after it is zero.
    Truncate(Entry, i64),
    /// The entries before `dip` get one value, and those after it another. The very first gets the
    /// lowest of those up to `dip`, since offsets often must start at 0.
    Order {
        dip: Entry,
        before: i64,
        after: i64,
    },
    Scalar(Scalar, i64),
    /// The null pointer at this byte offset among the parameters points to zeros.
    GiveBuffer(u32),
    /// The module's variable of this name points to zeros.
    SetVariable(String),
    /// Each word that points into this host memory points to GPU memory instead, which holds zeros
    /// or else pointers to zeros.
    Repoint {
        host: Vec<std::ops::Range<u64>>,
        to_pointers: bool,
    },
    /// The heap that `malloc` uses in a kernel has `LARGE_HEAP` bytes.
    LargeHeap,
    /// The grid has this many blocks along the axis.
    Blocks(Stride, u32),
    /// These guarded buffers, padding included, each have so many bytes between them and their
    /// unmapped page.
    Margin(Margin, u32),
}

/// A dump's size and time go with the threads that are on the GPU.
pub const MOST_THREADS_DUMPED: u64 = 1 << 14;
pub const LARGE_HEAP: u64 = 1 << 30;
/// No margin is wider. An access beyond it is a wild one, which other changes explain better.
pub const WIDEST_MARGIN: u32 = 2 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Margin {
    pub buffers: Vec<std::ops::Range<u64>>,
    /// It lies before them, and not after.
    pub at_start: bool,
}

/// The memory behind a pointer among the parameters, read as an array.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// The pointer's byte offset among the parameters.
    pub offset: u32,
    pub address: u64,
    /// Bytes in an entry: 4 or 8. It is judged from the contents.
    pub width: u8,
    /// How many were saved. That may run past the tensor's end, or stop short of it.
    pub entries: u64,
    /// The entries look like 32-bit floats, so that values are their bits.
    pub floats: bool,
    /// They look so, but the kernel reads whole numbers: other data has been written over them.
    #[serde(default)]
    pub overwritten: bool,
    /// They look like 32-bit indices, but the kernel takes each two for one 64-bit number.
    #[serde(default)]
    pub paired: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub buffer: Buffer,
    /// From 0.
    pub index: u64,
    /// As it was saved, read as a signed number.
    pub value: i64,
    /// The lowest and the highest of the entries before it.
    pub earlier: Option<(i64, i64)>,
    /// It is far from those, larger than any buffer of the launch, or a float that is not finite.
    pub wild: bool,
}

/// A parameter that is a whole number.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scalar {
    /// Its byte offset among the parameters.
    pub offset: u32,
    pub width: u8,
    /// As it was saved, read as a signed number.
    pub value: i64,
    /// In the kernel's last launch that ended well.
    pub last_good: Option<i64>,
    /// It is far from that, or larger than any buffer of the launch.
    pub wild: bool,
}

/// A guess that each block along an axis of the grid starts `elements` further into a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stride {
    /// 0 for x.
    pub axis: u8,
    /// How many blocks the saved launch has along it.
    pub blocks: u32,
    pub elements: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Passed,
    Failed(Failure),
    /// It ran for too long, as a kernel does that waits for another.
    TimedOut,
    /// It never came to the launch, for this reason.
    NotLaunched(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The runtime's name for it.
    pub error: String,
    pub assert: Option<Assert>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assert {
    pub file: String,
    pub line: u32,
    pub condition: String,
    /// How many threads reported it.
    pub threads: u64,
    /// The first to print it.
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stopped {
    Interrupted,
    OutOfTime,
    OutOfFailures,
    /// No replay can be made here, for this reason.
    Impossible(String),
}

impl Entry {
    pub fn address(&self) -> u64 {
        self.buffer.address.wrapping_add(self.index.wrapping_mul(self.buffer.width.into()))
    }
}

impl From<&DeviceAssert> for Assert {
    fn from(assert: &DeviceAssert) -> Self {
        Self {
            file: assert.file.clone(),
            line: assert.line,
            condition: assert.condition.clone(),
            threads: assert.count,
            block: assert.block,
            thread: assert.thread,
        }
    }
}
