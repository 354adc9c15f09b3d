//! The report of a search.

use super::look::Known;
use super::rate::CONFIDENCE;
use super::series::{Effect, Series};
use super::{Inquiry, eager, same, versions};
use crate::diagnosis::causes::{self, Setting};
use crate::diagnosis::windows;
use crate::evidence::libraries::{LIBRARIES, Row};
use crate::evidence::run::journal::{Acts, End, Purpose};
use crate::human::counted;
use crate::report::{Blame, Cause, Fault, Finding, Grade, Outcome, Report, StepKind, Workaround};

/// Enough to meet a fault that shows in three runs of ten, 98 times in 100.
pub const MOST_REPEATS: u32 = 12;

pub struct Answer {
    pub report: Report,
    /// It holds a root cause or a workaround that the search stands behind.
    pub has_result: bool,
}

impl Inquiry {
    /// `end` is None for a search that is still going, or was killed.
    pub fn answer(&self, end: Option<&End>) -> Answer {
        let (is_finished, rate) = (end == Some(&End::Finished), self.rate());
        let compared = versions::compared(&self.series.0, self.passes_needed(), is_finished);
        let mut answer = match self.known.clone() {
            Some(known) => self.conclusions(known, compared, is_finished),
            None => Answer {
                report: Report::new(Outcome::Unknown, "the command was not seen to fail"),
                has_result: false,
            },
        };
        let report = &mut answer.report;
        // A rerun in guard mode that ended at the overrun has not failed in another way.
        if rate.bad > 0 {
            report.notes.push(format!(
                "it failed in the same way in {} of {}, not counting those with a change that stopped it",
                rate.bad,
                counted((rate.bad + rate.good).into(), "rerun")
            ));
        } else if is_finished && !self.rows.is_empty() && !self.has_overrun() {
            self.did_not_fail(report);
        }
        match why_unfinished(end) {
            Some(why) => report.unseen.insert(0, format!("the rest of the search: {why}")),
            None => report.findings.iter_mut().for_each(|finding| {
                let cut_down =
                    "cuts it down to one kernel, to run under compute-sanitizer or cuda-gdb";
                finding.next.keep(|kind| kind != StepKind::Bisect, StepKind::Repro.step(cut_down));
            }),
        }
        for finding in report.findings.iter_mut().filter(|_| self.on_windows) {
            finding.next.keep(|kind| kind != StepKind::Repro, windows::SANITIZER);
        }
        report.trials.clone_from(&self.rows);
        answer
    }

    fn conclusions(
        &self,
        mut known: Known,
        compared: Option<versions::Compared>,
        is_finished: bool,
    ) -> Answer {
        // A firm race from the fewest waits says most.
        let races = self.races.keys().rev().filter_map(|&at| self.race(at));
        races.min_by_key(|race| !race.is_firm()).into_iter().for_each(|race| known.conclude(race));
        let seeks_the_cause =
            !self.series.0.iter().any(|it| matches!(it.purpose, Purpose::Version { .. }));
        if let Some(fact) = self.fails_eagerly.as_ref().filter(|_| self.is_compiled()) {
            eager::clear_the_compiler(&mut known.report, fact);
        }
        match compared {
            Some(compared) if self.rate().bad > 0 => compared.add_to(&mut known, self.on_windows),
            Some(_) => {}
            None => self.settings(&mut known, is_finished),
        }
        let has_cause = match seeks_the_cause {
            true => (is_finished || known.has_news) && known.is_more_than_a_symptom(),
            false => known.has_news,
        };
        let mut report = known.report;
        if let Some(lead) = report.lead() {
            (report.summary, report.outcome) = (lead.summary.clone(), Outcome::Fault);
        }
        Answer { has_result: has_cause || report.workaround.is_some(), report }
    }

    fn settings(&self, known: &mut Known, is_finished: bool) {
        known.report.unseen.extend(self.series.0.iter().filter_map(|series| {
            let why = series.not_applied.as_ref()?;
            Some(format!("the effect of \"{}\", which could not be applied ({why})", series.name))
        }));
        let applied = self.series.0.iter().filter(|series| series.not_applied.is_none());
        let tried = applied.filter_map(|series| match &series.purpose {
            Purpose::Setting { change, acts } => Some((series, change, *acts)),
            _ => None,
        });
        let passes = |(series, ..): &(&Series, _, _)| {
            series.effect(self.passes_needed()) == Some(Effect::Passes)
        };
        let Some((series, change, acts)) = tried.clone().find(passes) else {
            // For compiled work, an eager run is a question of its own.
            let is_search = |acts| acts != Acts::RunsEagerly || !self.is_compiled();
            let count = tried.filter(|&(.., acts)| is_search(acts)).count() as u64;
            let next = match (self.fault().and_then(library_of), self.on_windows) {
                (_, true) => {
                    "Compare Python environments with `gpudiag bisect --pythons A,B`".into()
                }
                (None, _) => "Cut it down with `gpudiag repro`".into(),
                (Some(name), _) => format!(
                    "Compare versions with `gpudiag bisect --library {name}`, or cut it down with `gpudiag repro`"
                ),
            };
            let note = format!("no workaround among {}. {next}", counted(count, "setting"));
            known.report.notes.extend((count > 0 && is_finished).then_some(note));
            return;
        };
        if acts == Acts::ChangesGpu {
            let summary = "it fails on one GPU and passes on another, so that card may be faulty";
            let next = "test the card with `gpudiag check --duration 10m`";
            let evidence = format!("{} passed with {change}", counted(series.good.into(), "rerun"));
            let finding = Finding::new(Cause::Hardware, Grade::Suspected, summary, next);
            known.conclude(finding.because([evidence]).blaming(Blame::Hardware));
        }
        let is_the_compilers = acts == Acts::RunsEagerly && self.is_compiled();
        if is_the_compilers {
            eager::blame_the_compiler(&mut known.report, series.good);
        }
        let only_hides = acts == Acts::Hides
            || acts == Acts::MovesMemory && self.may_be_timing()
            || !is_the_compilers
                && self
                    .lead()
                    .is_some_and(|lead| causes::traits(lead.cause).setting == Setting::OnlyHides);
        let (name, change) = (series.name.clone(), change.clone());
        known.report.workaround =
            Some(Workaround { name, change, passes: series.good as usize, only_hides });
    }

    fn did_not_fail(&self, report: &mut Report) {
        let passes = self.rate().good;
        let text = if passes < MOST_REPEATS {
            let last = self.rows.last().map_or("", |trial| &trial.detail);
            format!(
                "the reruns end in another way ({last}). Mend that first, or reset the program's state with --before"
            )
        } else {
            let rate = (100.0 * (1.0 - (1.0 - CONFIDENCE).powf(1.0 / f64::from(passes)))).ceil();
            format!(
                "it did not fail in {}, so it fails in under {rate}% of runs, at 95% confidence. Wait for it with `gpudiag run --repeat 100 -- CMD`, and test the machine with `gpudiag check`",
                counted(passes.into(), "rerun")
            )
        };
        match self.known {
            Some(_) => report.notes.insert(0, text),
            None if passes < MOST_REPEATS => report.summary = text,
            None => *report = Report::new(Outcome::Clean, text),
        }
    }
}

/// The library whose call or kernel failed, as `--library` names it.
fn library_of(fault: &Fault) -> Option<&'static str> {
    let frames = same::sites(fault).into_iter().flat_map(|site| &site.stack);
    let files: Vec<&str> =
        frames.filter_map(|it| it.library.as_ref()?.rsplit('/').next()).collect();
    let is_it = |row: &&Row| {
        fault.error.as_ref().is_some_and(|error| error.starts_with(row.statuses))
            || files.iter().any(|file| file.starts_with(row.file))
    };
    LIBRARIES.iter().find(is_it).map(|row| row.file.trim_start_matches("lib"))
}

fn why_unfinished(end: Option<&End>) -> Option<&str> {
    Some(match end {
        Some(End::Finished) => return None,
        Some(End::Interrupted) => "it was interrupted. The same command goes on from here",
        Some(End::OutOfRuns) => {
            "it reached --max-runs. The same command with a higher one goes on from here"
        }
        Some(End::OutOfTime) => "it reached --max-time. The same command goes on from here",
        Some(End::Broken(error)) => error,
        None => "it is still going, or was killed. The same command goes on from here",
    })
}
