//! Replays the launches of a run's scene alone, to learn which one fails and what makes it fail.
//!
//! It only chooses, runs and saves. `Replays::conclusion` says what the replays prove.

mod array;
mod boundary;
mod inputs;
mod margin;
mod replayer;
mod search;
mod symbols;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

pub use inputs::Inputs;
pub use replayer::{Limits, Replayer};
use search::{Pointers, Replaying, Search};

use super::processes;
use crate::capture::replay::format::Placement;
use crate::capture::replay::worker::Request;
use crate::diagnosis::causes::{host_pointer, null_pointer};
use crate::diagnosis::run::{unsettled, with_case};
use crate::diagnosis::{self, names};
use crate::evidence::replay::{
    self, Change, Ending, MOST_THREADS_DUMPED, Outcome, Replays, Stopped,
};
use crate::evidence::run::Run;
use crate::evidence::run::work::Launch;
use crate::evidence::scene::{SavedLaunch, Scene};
use crate::human::{counted, duration};

/// A dump of a full GPU takes about 8 s.
const DUMP_TIME: Duration = Duration::from_secs(10);
/// A larger one is a library's, whose kernels may count on their whole grid.
const LARGEST_MODULE_CUT: usize = 256 << 10;
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// Replays what the saved memory alone leaves open, and saves the results in the run and its
/// folder. Gives whether it did, so that the run is worth diagnosing again. `tell` gets progress.
pub fn replay(folder: &Path, run: &mut Run, limits: Limits, tell: fn(&str)) -> bool {
    if run.replays.as_ref().is_some_and(|replays| replays.stopped.is_none()) {
        return false;
    }
    let Some(suspects) = unsettled::worth_replaying(run) else { return false };
    let scene = &run.scenes[suspects.scene];
    let what = match suspects.launches[..] {
        [only] => names::kernel(&scene.launches[only].name),
        ref all => counted(all.len() as u64, "launch"),
    };
    let mut replayer = Replayer::new(folder, run, &suspects, limits);
    let time = duration(limits.time);
    tell(&format!("replaying {what} alone on the saved memory, for at most {time}; Ctrl-C stops"));
    let stopped = investigate(&mut replayer, run, scene, tell).err();
    let replays = Replays { stopped, ..std::mem::take(&mut replayer.replays) };
    drop(replayer);
    processes::obey_interrupts();
    // An attempt that got nowhere must not replace one that got somewhere.
    if replays.list.is_empty() && run.replays.is_some() {
        return false;
    }
    if let Err(error) = save(folder, &replays) {
        tell(&format!("{} could not be saved ({})", replay::FILE, error.kind()));
    }
    run.replays = Some(replays);
    true
}

fn investigate(
    replayer: &mut Replayer,
    run: &Run,
    scene: &Scene,
    tell: fn(&str),
) -> Result<(), Stopped> {
    let failure = replayer.replays.original.clone();
    // A stray access can land in memory that only the replay's own process has.
    for placement in [Placement::Original, Placement::Guarded] {
        replayer.place(placement);
        replay_each(replayer, tell)?;
        let conclusion = replayer.replays.conclusion();
        if !conclusion.failing.is_empty() || conclusion.passing.is_empty() || failure.is_check() {
            break;
        }
    }
    let failing = replayer.replays.conclusion().failing;
    for &launch in &failing {
        let saved = &scene.launches[launch];
        let kernel = names::kernel(&saved.name);
        tell(&format!("{kernel} fails alone too; looking for the value that makes it fail"));
        let inputs = Inputs::new(run, scene, saved);
        let pointers = with_case(run, |case| Pointers {
            null: null_pointer::suspected(case, launch),
            zero_fields: null_pointer::zero_fields(case, launch),
            host: host_pointer::suspected(case, launch),
        });
        let pointers = &pointers.unwrap_or_default();
        replayer.replays.has_no_variables =
            inputs.symbols.as_ref().is_some_and(|symbols| symbols.variables.is_empty());
        let mut replays = OfLaunch { replayer, launch, tell };
        if let Some(buffers) =
            margin::guarded_buffers(run, scene, saved).filter(|_| !failure.is_check())
        {
            margin::search(&mut replays, buffers)?;
        }
        if !replays.is_decided() {
            Search { replays: &mut replays, inputs: &inputs, failure: &failure, pointers }.run()?;
        }
        if replays.is_decided() {
            return Ok(());
        }
    }
    // A dump stalls the card's other jobs, and an assert has already said all that it would.
    if let [launch] = failing[..]
        && failure.assert.is_none()
        && let Some(small) = small_enough_to_dump(scene, &scene.launches[launch])
        && replayer.time_left() > DUMP_TIME
        && replayer.replays.conclusion().decider.is_none()
        && diagnosis::diagnose(run).lead().is_none()
    {
        tell("no one value decides; replaying once more for a GPU core dump");
        replayer.request(Request { launch, change: Change::Dump, instead: Some(small) })?;
    }
    Ok(())
}

/// The launch, or else its first blocks, which fail too if the fault is not at an array's far end.
fn small_enough_to_dump(scene: &Scene, saved: &SavedLaunch) -> Option<Launch> {
    let launch = saved.launch.clone();
    if launch.threads() <= MOST_THREADS_DUMPED {
        return Some(launch);
    }
    let block = Launch { grid: [1; 3], ..launch };
    let blocks = (MOST_THREADS_DUMPED / block.threads().max(1)) as u32;
    let blocks_are_independent = !block.cooperative && block.cluster.is_none();
    let is_small = scene.image(saved).is_some_and(|image| image.len() <= LARGEST_MODULE_CUT);
    let grid = [blocks.min(saved.launch.grid[0]), 1, 1];
    (blocks_are_independent && is_small).then_some(Launch { grid, ..block })
}

fn replay_each(replayer: &mut Replayer, tell: fn(&str)) -> Result<(), Stopped> {
    let (candidates, mut told) = (replayer.replays.candidates.clone(), Instant::now());
    for (done, &launch) in candidates.iter().enumerate() {
        if told.elapsed() > PROGRESS_EVERY {
            told = Instant::now();
            tell(&format!("replayed {done} of {}", counted(candidates.len() as u64, "launch")));
        }
        replayer.replay(launch, Change::Nothing)?;
    }
    // Another machine may be able to.
    let list = &replayer.replays.list;
    match list.first().map(|replay| &replay.ending) {
        Some(Ending::NotLaunched(why))
            if list.iter().all(|replay| matches!(replay.ending, Ending::NotLaunched(_))) =>
        {
            Err(Stopped::Impossible(why.clone()))
        }
        _ => Ok(()),
    }
}

struct OfLaunch<'a> {
    replayer: &'a mut Replayer,
    launch: usize,
    tell: fn(&str),
}

impl Replaying for OfLaunch<'_> {
    fn replay(&mut self, change: Change) -> Result<Outcome, Stopped> {
        let outcome = self.replayer.replay(self.launch, change)?;
        let list = &self.replayer.replays.list;
        if outcome != Outcome::Passed {
            let failed = list.iter().filter(|replay| matches!(replay.ending, Ending::Failed(_)));
            let so_far = counted(list.len() as u64, "replay");
            (self.tell)(&format!("{so_far} so far, of which {} failed", failed.count()));
        }
        Ok(outcome)
    }

    fn is_decided(&self) -> bool {
        self.replayer.replays.conclusion().decider.is_some_and(|(_, decider)| decider.is_firm())
    }
}

fn save(folder: &Path, replays: &Replays) -> std::io::Result<()> {
    let mut draft = tempfile::Builder::new().prefix(".draft").tempfile_in(folder)?;
    draft.write_all(&serde_json::to_vec(replays)?)?;
    draft.persist(folder.join(replay::FILE))?;
    Ok(())
}
