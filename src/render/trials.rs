//! The table of reruns.

use super::printable;
use crate::report::{Trial, name_of};

pub fn table(trials: &[Trial]) -> String {
    trials
        .iter()
        .map(|trial| printable(&format!("{} {}", trial.experiment, name_of(trial.result))) + "\n")
        .collect()
}
