//! Reruns, and what they showed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One rerun by `bisect` or `repro`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// From 1.
    pub number: usize,
    /// What was changed or looked at.
    pub experiment: String,
    pub result: Verdict,
    /// What it ended with, or why it decides nothing.
    pub detail: String,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The fault did not show.
    Good,
    /// The same fault showed again.
    Bad,
    /// Something else went wrong first, or the change did not take effect.
    Inconclusive,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workaround {
    /// What it does, such as "cuDNN off".
    pub name: String,
    /// The line of Python to add, or the variable to set.
    pub change: String,
    /// How many reruns passed with it. None failed.
    pub passes: usize,
    /// The bug is still there, and the change only keeps it from showing.
    pub only_hides: bool,
}
