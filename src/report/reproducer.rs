//! What `repro` wrote.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A folder whose run.sh was seen to fail as the program did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reproducer {
    /// What run.sh starts: "repro.py" or "replay.json".
    pub file: String,
    /// How often the finished folder was tried, each time in a fresh process.
    pub tries: usize,
    /// How many of those failed in the same way.
    pub failures: usize,
    /// The size at which it begins to fail.
    pub limit: Option<Limit>,
    /// What remains of the contents of the program's tensors or memory. Null if nothing does.
    pub user_data: Option<String>,
    /// What remains of the program's code. Null if nothing does.
    pub user_code: Option<String>,
    /// Python packages that it needs besides PyTorch.
    pub packages: Vec<String>,
    /// The size of its script, code and data.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// Which size it is, such as "dimension 0 of input".
    pub of: String,
    pub passes: u64,
    /// One more than `passes`.
    pub fails: u64,
}
