//! Counts launches, so that a report can say which one it was and a rerun can find it again.

use rustc_hash::FxHashMap;

use crate::evidence::run::process::Key;
use crate::evidence::run::work::Work;

const MOST_KEYS: usize = 500_000;

#[derive(Default)]
pub struct Counts {
    by_call_path: Tally,
    /// Thread zero stands for the process.
    by_thread: Tally,
}

#[derive(Default)]
struct Tally(FxHashMap<(u64, Key), u64>);

impl Counts {
    pub fn number(&mut self, work: &mut Work) {
        let (call, kernel) = (&work.call, work.kernel().map_or(0, |launch| launch.kernel));
        let path = if call.python == 0 { call.native ^ call.backward } else { call.python };
        let in_thread = self.by_thread.next((call.thread.into(), kernel));
        work.nth = self.by_thread.next((0, kernel)).zip(in_thread);
        work.repeat = self.by_call_path.next((path, kernel));
    }
}

impl Tally {
    fn next(&mut self, key: (u64, Key)) -> Option<u64> {
        if self.0.len() >= MOST_KEYS && !self.0.contains_key(&key) {
            return None;
        }
        let count = self.0.entry(key).or_default();
        *count += 1;
        Some(*count)
    }
}
