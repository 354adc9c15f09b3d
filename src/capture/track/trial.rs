//! Follows a rerun: who changed watched memory, and which streams ran into each other.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::evidence::calls::StreamKind;
use crate::evidence::run::trial::{Change, Conflict, Observed};
use crate::evidence::run::work::{Action, Work};
use crate::wire::event::Stream;
use crate::wire::plan;

const RECENT: usize = 256;
const MOST_CHANGES: usize = 1024;
const MOST_CONFLICTS: usize = 64;
const MOST_OVERLAPS: usize = 4096;
const MOST_OPEN: usize = 256;
/// How much work after a sync point is compared with what was unfinished there.
const REACH: usize = 256;

#[derive(Default)]
pub struct Follower {
    pub observed: Observed,
    recent: VecDeque<Work>,
    /// Work that was unfinished at the last sync points, and how much longer to compare with it.
    open: VecDeque<(Stream, Work, usize)>,
    /// No work has come since the last sync point.
    just_synced: bool,
    /// For two streams, the tick before which the second's work is ahead of the first's.
    ahead: FxHashMap<u64, FxHashMap<u64, u64>>,
}

impl Follower {
    pub fn sync_point<'a>(&mut self, unfinished: impl Iterator<Item = (Stream, &'a Work)>) {
        let real = unfinished.filter(|(_, work)| kind(work).is_some()).take(MOST_OPEN);
        self.open.extend(real.map(|(stream, work)| (stream, work.clone(), REACH)));
        self.open.drain(..self.open.len().saturating_sub(MOST_OPEN));
        self.just_synced = true;
    }

    /// The program has waited for the GPU itself, so what follows may be safe by design.
    pub fn program_waited(&mut self) {
        self.open.clear();
    }

    /// `is_memory` tells an address from a number.
    pub fn submit(&mut self, stream: Option<Stream>, work: &Work, is_memory: impl Fn(u64) -> bool) {
        let Some(stream) = stream else { return };
        if let Action::Wait { on: Some((other, tick)) } = work.action {
            let inherited = self.ahead.get(&other).cloned().unwrap_or_default();
            let own = self.ahead.entry(stream.id).or_default();
            for (other, tick) in inherited.into_iter().chain([(other, tick)]) {
                own.entry(other).and_modify(|known| *known = tick.max(*known)).or_insert(tick);
            }
        }
        let Some(kind) = kind(work) else { return };
        let ahead = self.ahead.get(&stream.id);
        let unordered = self.open.iter().filter(|(other, earlier, _)| {
            let waited_for = ahead.and_then(|ahead| ahead.get(&other.id));
            !wait_for_each_other(*other, stream)
                && waited_for.is_none_or(|&tick| earlier.call.tick >= tick)
        });
        let Observed { overlaps, conflicts, .. } = &mut self.observed;
        for (_, earlier, left) in unordered {
            let is_new = overlaps.len() < MOST_OVERLAPS && overlaps.iter().all(|o| o.0 != kind);
            if self.just_synced && *left == REACH && is_new {
                overlaps.push((kind, work.clone()));
            }
            if let Some(address) = shared_address(earlier, work, &is_memory) {
                add(conflicts, earlier, work, address);
            }
        }
        self.just_synced = false;
        self.open.retain_mut(|(_, _, left)| {
            *left -= 1;
            *left > 0
        });
        self.recent.drain(..(self.recent.len() + 1).saturating_sub(RECENT));
        self.recent.push_back(work.clone());
    }

    pub fn changed(&mut self, number: u64, time: u64, start: u64, end: u64) {
        let Some(work) = self.recent.iter().rfind(|work| work.call.tick == number) else { return };
        let changes = &mut self.observed.changes;
        changes.retain(|old| old.start < start || old.end > end);
        changes.drain(..(changes.len() + 1).saturating_sub(MOST_CHANGES));
        changes.push(Change { work: work.clone(), time, start, end });
    }
}

fn kind(work: &Work) -> Option<u64> {
    match &work.action {
        Action::Kernel(launch) => Some(launch.kernel),
        Action::Graph { .. } => Some(plan::GRAPHS),
        Action::Copy { .. } => Some(plan::COPIES),
        Action::Fill { .. } => Some(plan::FILLS),
        Action::Wait { .. } | Action::Other => None,
    }
}

fn wait_for_each_other(a: Stream, b: Stream) -> bool {
    use StreamKind::{Blocking, Legacy};
    a.id == b.id || matches!((a.kind, b.kind), (Legacy, Blocking) | (Blocking, Legacy))
}

/// A copy or fill says how far it reaches. Of a kernel, only where its buffers start is known.
fn shared_address(a: &Work, b: &Work, is_memory: impl Fn(u64) -> bool) -> Option<u64> {
    let spans = |work: &Work| {
        let length = match work.action {
            Action::Copy { bytes, .. } | Action::Fill { bytes, .. } => bytes.max(1),
            _ => 1,
        };
        let starts = work.words().into_iter().map(|(_, word)| word).filter(|&word| is_memory(word));
        starts.map(|start| start..start.saturating_add(length)).collect::<Vec<_>>()
    };
    let theirs = spans(b);
    spans(a).iter().find_map(|own| {
        let other = theirs.iter().find(|other| own.start < other.end && other.start < own.end)?;
        Some(own.start.max(other.start))
    })
}

fn add(conflicts: &mut Vec<Conflict>, earlier: &Work, later: &Work, address: u64) {
    let same = |a: &Work, b: &Work| a.call.stacks() == b.call.stacks();
    let known = conflicts.iter().position(|c| same(&c.earlier, earlier) && same(&c.later, later));
    match known {
        Some(at) => conflicts[at].count += 1,
        None if conflicts.len() < MOST_CONFLICTS => conflicts.push(Conflict {
            earlier: earlier.clone(),
            later: later.clone(),
            address,
            count: 1,
        }),
        None => {}
    }
}
