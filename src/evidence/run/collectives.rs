//! How far a process got through its collectives.
//!
//! The ranks of a communicator launch the same collectives in the same order, so their count is a
//! clock that all of them share. NCCL's kernels are named for what they do, as in
//! `ncclDevKernel_AllReduce_Sum_f32_RING_LL`, or `ncclKernel_…` in older releases.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::work::Work;

/// Sends and receives involve two ranks only, so they are not counted.
const PAIRWISE: &str = "SendRecv";
const REMEMBERED: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collectives {
    pub launched: u64,
    /// The ticks of the last ones, oldest first.
    ticks: VecDeque<u64>,
    pub last: Option<Work>,
}

/// `AllReduce`, for one of NCCL's kernels.
pub fn kind(kernel: &str) -> Option<&str> {
    let (_, rest) = kernel.split_once("nccl")?;
    let rest = ["DevKernel_", "Kernel_", "SymDevKernel_", "SymkDevKernel_"]
        .iter()
        .find_map(|start| rest.strip_prefix(start))?;
    let kind = rest.split(|c: char| !c.is_ascii_alphabetic()).next()?;
    // A name that ends with its kind runs on into the mangled parameters.
    Some(if kind.starts_with(PAIRWISE) {
        PAIRWISE
    } else if kind.starts_with("Generic") {
        "a collective"
    } else {
        kind
    })
}

pub fn is_counted(kind: &str) -> bool {
    kind != PAIRWISE
}

impl Collectives {
    /// Called for every launch, so it must be quick.
    pub fn note(&mut self, kernel: &str, work: &Work) {
        if kind(kernel).is_some_and(is_counted) {
            self.launched += 1;
            self.ticks.push_back(work.call.tick);
            if self.ticks.len() > REMEMBERED {
                self.ticks.pop_front();
            }
            self.last = Some(work.clone());
        }
    }

    /// Which of the process's collectives this was, from 1.
    pub fn number_of(&self, work: &Work) -> Option<u64> {
        let later = self.ticks.iter().rev().position(|&tick| tick == work.call.tick)?;
        self.launched.checked_sub(later as u64)
    }

    /// The work whose stacks and kernels are to be saved.
    pub fn all_work(&self) -> impl Iterator<Item = &Work> {
        self.last.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::kind;

    #[test]
    fn kernels_say_their_kind() {
        let kernels = [
            "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE",
            "ncclKernel_Broadcast_RING_LL_Sum_int8_t",
            "_Z22ncclDevKernel_SendRecvP11ncclDevCommmP8ncclWork",
            "pack_for_nccl",
        ];
        assert_eq!(
            kernels.map(kind),
            [Some("AllReduce"), Some("Broadcast"), Some("SendRecv"), None]
        );
    }
}
