//! Reads what a piece of work is from its call's arguments.

use super::Invocation;
use super::kernels::Kernels;
use crate::preload::driver::Handle;
use crate::preload::peek;
use crate::preload::recorder::Log;
use crate::preload::roles::Task;
use crate::preload::streams::Streams;
use crate::wire::event::{Action, Key};

const ATTRIBUTE_BYTES: u64 = 72;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// A kernel launch in any of its forms.
pub struct Launch {
    pub kernel: Handle,
    /// Grid, block and dynamic shared memory.
    pub sizes: [u32; 7],
    pub stream: Handle,
    /// An array with the address of each parameter.
    pub parameters: u64,
    /// The other way to pass them: one packed buffer.
    pub extra: u64,
    pub early: bool,
}

impl Launch {
    #[inline]
    pub fn of(call: &Invocation<'_>, task: Task) -> Option<Self> {
        let word = |position| call.arguments.word(position);
        match task {
            Task::Launch | Task::LaunchCooperative => Some(Self {
                kernel: word(0),
                sizes: std::array::from_fn(|at| call.arguments.int(1 + at)),
                stream: word(8),
                parameters: word(9),
                extra: if task == Task::Launch { word(10) } else { 0 },
                early: false,
            }),
            Task::LaunchEx => {
                let config = word(0);
                let sizes = peek::argument(config)?;
                let [stream, attributes]: [u64; 2] = peek::argument(config + 32)?;
                let count: u32 =
                    peek::argument(config + 48).filter(|_| attributes != 0).unwrap_or(0);
                let early = (0..u64::from(count.min(64))).any(|index| {
                    let attribute =
                        peek::argument::<[u32; 3]>(attributes + index * ATTRIBUTE_BYTES);
                    attribute.is_some_and(|[id, _, value]| {
                        id == PROGRAMMATIC_STREAM_SERIALIZATION && value != 0
                    })
                });
                Some(Self {
                    kernel: word(1),
                    sizes,
                    stream,
                    parameters: word(2),
                    extra: word(3),
                    early,
                })
            }
            _ => None,
        }
    }

    /// From a `CUDA_KERNEL_NODE_PARAMS`.
    pub fn of_node(node: u64) -> Option<Self> {
        // Only the newer, longer structure can leave the function out.
        let kernel = peek::argument(node)
            .filter(|&function| function != 0)
            .or_else(|| peek::word(node + 56))?;
        let [parameters, extra] = peek::argument(node + 40)?;
        Some(Self {
            kernel,
            sizes: peek::argument(node + 8)?,
            stream: 0,
            parameters,
            extra,
            early: false,
        })
    }

    pub fn describe<'a>(&self, kernels: &'a mut Kernels, log: &mut Log) -> (Action<'a>, Key) {
        let (kernel, parameters) = kernels.read(self, log);
        let [x, y, z, u, v, w, shared] = self.sizes;
        (
            Action::Kernel {
                kernel,
                grid: [x, y, z],
                block: [u, v, w],
                shared,
                parameters,
                early: self.early,
            },
            kernel,
        )
    }
}

/// The work, and its kernel's key if it has one.
#[inline]
pub fn describe<'a>(
    call: &Invocation<'_>,
    task: Task,
    launch: Option<&Launch>,
    kernels: &'a mut Kernels,
    streams: &Streams,
    log: &mut Log,
) -> (Action<'a>, Key) {
    if let Some(launch) = launch {
        return launch.describe(kernels, log);
    }
    let word = |position| call.arguments.word(position);
    let action = match task {
        Task::LaunchGraph => Action::Graph { executable: word(0) },
        Task::Copy { from, bytes } => {
            Action::Copy { to: word(0), from: word(from), bytes: word(bytes) }
        }
        Task::CopyOther => Action::Copy { to: 0, from: 0, bytes: 0 },
        Task::Fill { element } => {
            Action::Fill { to: word(0), bytes: word(2).saturating_mul(element) }
        }
        Task::FillRows => Action::Fill { to: word(0), bytes: 0 },
        Task::WaitEvent => Action::Wait { on: streams.event(word(1)) },
        _ => Action::Other,
    };
    (action, 0)
}
