//! What a report says of many ranks and of many jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// Every rank of a distributed job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    /// The GPU's ordinal as the rank saw it.
    pub device: Option<u32>,
    pub state: RankState,
    /// What happened to it, in a few words.
    pub summary: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RankState {
    Clean,
    /// It met with a fault or an error of its own.
    Failed,
    /// It only lost a peer, or waited for one.
    Victim,
    /// Its peers waited in a collective that it never reached.
    Behind,
    /// Its end was not recorded.
    Unknown,
}
