//! Work that was given to the GPU.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::call::{Call, Key};
use crate::evidence::calls::StreamKind;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stream {
    pub id: u64,
    /// Its place among the process's streams, in order of first use.
    pub ordinal: u32,
    pub kind: StreamKind,
    pub context: u32,
    /// The last breadcrumb: the tick of the latest work that the stream is known to have reached.
    pub reached: u64,
    /// The oldest work that is not known to be finished, in order.
    pub unfinished: Vec<Work>,
    /// How much more is queued behind that.
    pub queued: u64,
    /// Unfinished work may be missing from the list, because records were lost.
    pub incomplete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    pub call: Call,
    /// The tick at which the call returned.
    pub returned: Option<u64>,
    /// A breadcrumb went before it, so it has not started unless the stream has reached it.
    #[serde(rename = "fenced")]
    pub has_breadcrumb: bool,
    /// Which kernel or graph launch of the process it was.
    pub launch: Option<u64>,
    /// Which launch of this kernel from this call path it was.
    pub repeat: Option<u64>,
    /// Once it has finished: its context, and its stream's ordinal or 0 for the default stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_on: Option<(u32, u32)>,
    /// Which launch of this kernel it was, in the process and in its thread. A rerun finds it so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nth: Option<(u64, u64)>,
    pub action: Action,
}

#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Kernel(Launch),
    Graph {
        executable: u64,
    },
    /// Zero where the call describes its memory in another way.
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    Fill {
        to: u64,
        bytes: u64,
    },
    /// A wait for what another stream was given before a tick.
    Wait {
        on: Option<(u64, u64)>,
    },
    /// Work that cannot fault.
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: Key,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    #[serde(with = "hex")]
    pub parameters: Vec<u8>,
    /// A programmatic dependent launch, which may start before the kernel ahead of it ends.
    pub early: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<[u32; 3]>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cooperative: bool,
    /// Which of the process's module loads the kernel came from. Kernels of two may share a name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<u32>,
}

/// An instantiated CUDA graph. Each node's call is the one that captured or added it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    pub executable: u64,
    pub nodes: Arc<Vec<Work>>,
    /// The program changed it in ways that were not recorded, so `nodes` may be out of date.
    pub edited: bool,
    /// Nodes of a large graph that are not listed, because each is the same as an earlier one.
    #[serde(default)]
    pub repeats: u64,
}

impl Stream {
    /// The work that may have been running, and whether that is all of it.
    pub fn may_be_running(&self) -> (Vec<&Work>, bool) {
        let mut running = Vec::new();
        // Work submitted after this tick is behind work that had not started.
        let mut barrier = u64::MAX;
        for work in &self.unfinished {
            // A programmatic dependent launch can overtake its breadcrumb. Those of cuBLAS and
            // cuDNN wait for the kernel ahead before they touch their operands.
            let early = work.kernel().is_some_and(|launch| launch.early) && !work.call.in_library;
            if work.call.tick > barrier
                || work.has_breadcrumb && work.call.tick > self.reached && !early
            {
                barrier = barrier.min(work.returned.unwrap_or(u64::MAX));
            } else {
                running.push(work);
            }
        }
        (running, !self.incomplete && (self.queued == 0 || barrier < u64::MAX))
    }
}

impl Launch {
    pub fn threads(&self) -> u64 {
        let sides = self.grid.iter().chain(&self.block);
        sides.fold(1, |product: u64, &side| product.saturating_mul(side.into()))
    }
}

impl Work {
    pub fn kernel(&self) -> Option<&Launch> {
        match &self.action {
            Action::Kernel(launch) => Some(launch),
            _ => None,
        }
    }

    /// Whether the call had returned before this tick, so that the work was ahead in its stream.
    pub fn precedes(&self, tick: u64) -> bool {
        self.returned.is_some_and(|returned| returned < tick)
    }

    /// Everything in it that could be an address, with a kernel parameter's byte offset.
    pub fn words(&self) -> Vec<(usize, u64)> {
        match &self.action {
            Action::Kernel(launch) => {
                let words = launch.parameters.as_chunks::<8>().0.iter();
                words
                    .enumerate()
                    .map(|(index, word)| (8 * index, u64::from_le_bytes(*word)))
                    .collect()
            }
            Action::Copy { to, from, .. } => vec![(0, *to), (8, *from)],
            Action::Fill { to, .. } => vec![(0, *to)],
            _ => Vec::new(),
        }
    }
}

pub mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        serializer.serialize_str(
            &digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>(),
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        (0..text.len())
            .step_by(2)
            .map(byte)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::custom("expected hex digits"))
    }
}
