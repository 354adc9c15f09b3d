//! Finds the warps that a fault stopped.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    container::{Container, Place},
    tables::{self, Lane, Warp},
};

/// A warp that shows a fault, standing for all such warps of its launch.
pub struct Stop {
    pub warp: Warp,
    /// Those that carry the exception or, without one, those that were running.
    pub lanes: Vec<Lane>,
    pub exception: Option<u32>,
    pub warps: u64,
}

/// An exception that only a multiprocessor still records, because its warp has exited.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orphan {
    pub error_pc: Option<u64>,
    pub exception: u32,
}

impl Stop {
    fn detail(&self) -> (bool, bool) {
        (self.exception.is_some(), self.warp.error_pc.is_some())
    }
}

/// The stops come in the order of their launches.
pub fn find(file: &mut Container, device: Place) -> (Vec<Stop>, Vec<Orphan>) {
    let mut stops = BTreeMap::<u64, Stop>::new();
    let mut orphans = BTreeSet::new();
    for multiprocessor in tables::multiprocessors(file, device) {
        let mut accounted_for = false;
        for warp in tables::warps(file, multiprocessor.place) {
            let Some(mut stop) = stop_of(file, warp, multiprocessor.exception) else { continue };
            accounted_for |= stop.exception.is_some();
            let earlier = stops.remove(&stop.warp.grid_id);
            let warps = earlier.as_ref().map_or(0, |earlier| earlier.warps) + 1;
            stop = earlier.filter(|earlier| earlier.detail() >= stop.detail()).unwrap_or(stop);
            stops.insert(stop.warp.grid_id, Stop { warps, ..stop });
        }
        if let (Some(exception), false) = (multiprocessor.exception, accounted_for) {
            orphans.insert(Orphan { error_pc: multiprocessor.error_pc, exception });
        }
    }
    let shown: BTreeSet<_> = stops.values().map(|stop| stop.warp.error_pc).collect();
    let coded = stops.values().any(|stop| stop.exception.is_some());
    let placed = orphans.iter().any(|orphan| orphan.error_pc.is_some());
    orphans.retain(|orphan| match orphan.error_pc {
        Some(_) => !shown.contains(&orphan.error_pc),
        None => !coded && !placed,
    });
    (stops.into_values().collect(), orphans.into_iter().collect())
}

fn stop_of(file: &mut Container, warp: Warp, on_multiprocessor: Option<u32>) -> Option<Stop> {
    let mut lanes = tables::lanes(file, &warp);
    let on_lane = lanes.iter().find_map(|lane| lane.exception);
    let exception = on_lane.or(warp.error_pc.and(on_multiprocessor));
    // On an H200, a trap left no code anywhere: only its warp's "broken" flag, with the trapping
    // lanes active.
    if exception.is_none() && !warp.broken {
        return None;
    }
    lanes.retain(|lane| lane.exception == on_lane);
    if lanes.iter().any(|lane| lane.active) {
        lanes.retain(|lane| lane.active);
    } else if on_lane.is_none() {
        lanes.clear();
    }
    Some(Stop { warp, lanes, exception, warps: 1 })
}
