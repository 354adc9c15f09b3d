//! What a report says of many ranks and of many jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Frame, Outcome};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// Every rank of a distributed job, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// One row for each job, in a report on several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    /// What the failures of several jobs have in common.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<Repeat>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rank {
    pub rank: u32,
    /// Null for a rank that left no recording.
    pub host: Option<String>,
    /// The GPU's ordinal as the rank saw it.
    pub device: Option<u32>,
    /// The GPU's PCI address, which tells it from the host's others.
    pub bus_id: Option<String>,
    pub state: RankState,
    /// The job's failure began here.
    pub first: bool,
    /// What happened to it, in a few words that follow its name: "only lost a peer".
    pub summary: String,
    /// The NCCL collectives that it launched outside CUDA graphs.
    pub collectives: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RankState {
    Clean,
    /// It met with a fault or an error of its own.
    Failed,
    /// It only lost a peer, waited for one, or was stopped when one failed.
    Victim,
    /// Its peers waited in a collective that it never reached.
    Behind,
    /// Its end was not recorded, or says nothing.
    #[default]
    Unknown,
}

/// One job, and the first thing that went wrong in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// The scheduler's id for it, or its folder.
    pub name: String,
    pub outcome: Outcome,
    pub summary: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// The GPU's ordinal as the process saw it.
    pub device: Option<u32>,
    /// The GPU's PCI address.
    pub bus_id: Option<String>,
    /// The op, kernel or call that failed.
    pub op: Option<String>,
    pub location: Option<Frame>,
    pub error: Option<String>,
    /// Null where a cause is only suspected.
    pub cause: Option<Cause>,
    /// From the start of the failing rank's run, by its own clock.
    pub failed_after_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repeat {
    pub what: Repeated,
    /// The places in `jobs` of those that share it, from 0.
    pub jobs: Vec<usize>,
    /// What they share, and what that suggests.
    pub summary: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Repeated {
    Card,
    Host,
    Op,
}
