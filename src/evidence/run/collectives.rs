//! How far a process got through its collectives.

use serde::{Deserialize, Serialize};

use super::work::Work;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collectives {
    pub launched: u64,
}

impl Collectives {
    /// Called for every launch, so it must be quick.
    pub fn note(&mut self, kernel: &str, _work: &Work) {
        self.launched += u64::from(kernel.contains("nccl"));
    }

    /// The work whose stacks and kernels are to be saved.
    pub fn all_work(&self) -> impl Iterator<Item = &Work> {
        std::iter::empty()
    }
}
