//! What replays of the saved launches say of the suspects.

use super::running::Running;
use super::{Case, Witness};
use crate::diagnosis::asserts::assert_meaning;
use crate::evidence::dump::Dump;
use crate::evidence::replay::{Change, Conclusion, Decider, Limit, Replays};
use crate::evidence::run::work::{Action, Work};
use crate::evidence::scene::Unsaved;
use crate::report::Cause;

impl<'a> Case<'a> {
    /// Those of this process.
    pub fn replays(&self) -> Option<&'a Replays> {
        self.run.replays.as_ref().filter(|replays| replays.pid == self.view.process.pid)
    }

    /// Keeps the suspects that fail alone, and those that could not be tried.
    pub(super) fn narrow_by_replays(&mut self) {
        let Some(Conclusion { failing, passing, .. }) = &self.replayed else { return };
        let parts = self.parts();
        let is_in = |list: &[usize], part| self.index_of(part).is_some_and(|at| list.contains(&at));
        if parts.len() > 1 && parts.iter().any(|&part| is_in(failing, part)) {
            // Beside a kernel that fails alone, a copy whose addresses the driver checked is cleared.
            let is_cleared = |part: Running<'a>| {
                is_in(passing, part) && self.is_whole(part)
                    || matches!(part.inner().action, Action::Copy { .. } | Action::Fill { .. })
            };
            self.suspects = parts.into_iter().filter(|&part| !is_cleared(part)).collect();
            self.witness = Some(Witness::Replay);
        }
    }

    /// The change that firmly makes the launch at fault pass.
    pub fn decider(&self) -> Option<Decider> {
        let (launch, mut decider) = self.replayed.as_ref()?.decider?;
        // Replays cannot tell a table of one row from a flag, but the kernel's bounds check does.
        if let Decider::Entry { entry, passes_with: 0, only_bad_value: true, limit } = &mut decider
            && entry.value == 1
            && self.assert().is_some_and(|it| assert_meaning(it).cause == Cause::IndexOutOfRange)
        {
            *limit = Some(Limit { passes: 0, fails: 1 });
        }
        (decider.is_firm() && self.index_of(self.only()?)? == launch).then_some(decider)
    }

    pub fn fails_alone(&self) -> bool {
        let launch = self.only().and_then(|only| self.index_of(only));
        self.replayed.as_ref().zip(launch).is_some_and(|(it, launch)| it.failing.contains(&launch))
    }

    /// Whether every suspect ends well alone, on all the memory that it could reach.
    pub fn passes_alone(&self) -> bool {
        self.replayed.as_ref().is_some_and(Conclusion::all_pass)
            && self
                .parts()
                .into_iter()
                .all(|part| part.inner().kernel().is_none() || self.is_whole(part))
    }

    /// Whether all the memory that matters to a launch was saved. It may pass on what stands in for the rest.
    fn is_whole(&self, part: Running<'_>) -> bool {
        let saved = self.run.saved_launch(self.view.process.pid, part.work, part.node);
        saved.is_some_and(|(scene, launch)| {
            scene.left_out(launch).is_none_or(|why| *why == Unsaved::OrdinaryFloats)
        })
    }

    /// Whether replays have tried what the saved memory alone suggests, so that their word stands.
    pub fn replays_have_decided(&self) -> bool {
        let ran_their_course = self.replays().is_some_and(|replays| replays.stopped.is_none());
        self.passes_alone() || self.decider().is_some() || self.fails_alone() && ran_their_course
    }

    /// The core dump of a replay that failed as the program did, at the program's addresses.
    pub fn replays_dump(&self) -> Option<&'a Dump> {
        let replays = self.replays()?;
        let dumped = replays.list.iter().rfind(|replay| replay.change == Change::Dump)?;
        let is_of_the_fault =
            self.only().and_then(|only| self.index_of(only)) == Some(dumped.launch);
        if is_of_the_fault && !dumped.moved { replays.dump.as_ref() } else { None }
    }

    /// The suspect that has this place among the scene's launches.
    pub fn launch_at(&self, index: usize) -> Option<&'a Work> {
        let part = self.parts().into_iter().find(|&part| self.index_of(part) == Some(index));
        part.map(|part| part.inner())
    }

    /// Its place among the scene's launches.
    pub fn index_of(&self, part: Running<'_>) -> Option<usize> {
        let (scene, saved) = self.run.saved_launch(self.view.process.pid, part.work, part.node)?;
        scene.launches.iter().position(|launch| std::ptr::eq(launch, saved))
    }
}
