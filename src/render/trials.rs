//! The table of reruns.

use tabled::builder::Builder;
use tabled::settings::Style;

use super::printable;
use crate::report::{Trial, name_of};

/// Of a longer search, the first and last half of this many are shown.
const MOST_ROWS: usize = 20;

pub fn table(trials: &[Trial]) -> String {
    if trials.is_empty() {
        return String::new();
    }
    let mut table = Builder::new();
    table.push_record(["trial", "result", "time", "experiment"]);
    let left_out = MOST_ROWS / 2..trials.len().saturating_sub(MOST_ROWS / 2);
    for (at, trial) in trials.iter().enumerate() {
        if !left_out.contains(&at) {
            let why = (trial.result == crate::report::Verdict::Inconclusive)
                .then(|| format!(" ({})", trial.detail));
            let experiment = printable(&format!("{}{}", trial.experiment, why.unwrap_or_default()));
            table.push_record([
                trial.number.to_string(),
                name_of(trial.result),
                format!("{:.1} s", trial.seconds),
                experiment,
            ]);
        } else if at == left_out.start {
            table.push_record(["...", "", "", "the JSON report lists the rest"]);
        }
    }
    let table = table.build().with(Style::empty()).to_string();
    table.lines().map(|line| format!("  {}\n", line.trim_end())).collect()
}
