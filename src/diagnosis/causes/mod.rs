//! One file for each cause, with its traits and the rule that finds it in a run.
//!
//! `report/cause.rs` lists them, and docs/causes.md has a section for each.

mod values;

use super::case::Case;
use crate::report::{Blame, Cause, Finding, Grade, Step, StepKind, Steps, each_cause};

/// In `explains`: every error that `log/data/errors.toml` has no entry for.
pub const ANY_OTHER: &str = "";

/// What holds for a cause, whichever evidence points at it.
pub struct Traits {
    /// The summary while it is only suspected, and the steps that would decide.
    maybe: &'static str,
    to_decide: &'static [(StepKind, &'static str)],
    /// Errors that it can give, each with its place among that error's causes, from 1. An error
    /// stands for all that share its entry in `log/data/errors.toml`.
    explains: &'static [(&'static str, u8)],
    /// Who is at fault, unless the rule says.
    pub blame: Option<Blame>,
    pub setting: Setting,
    /// It does not depend on timing, so one rerun that passes is proof.
    pub is_steady: bool,
    /// It can be the symptom of data that other work spoilt.
    pub comes_from_data: bool,
    pub rule: fn(&Case<'_>) -> Option<Finding>,
    /// Its rule says less than any other, and is asked only if none is sure.
    pub is_last_resort: bool,
    /// Whether a recording clears it as one of an error's usual suspects.
    pub is_ruled_out: fn(&Case<'_>) -> bool,
}

/// What a framework's setting can do about a cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    MayCure,
    /// It may, unless the program is to blame.
    MayCureOthers,
    OnlyHides,
}

impl Traits {
    const DEFAULT: Self = Self {
        maybe: "",
        to_decide: &[],
        explains: &[],
        blame: None,
        setting: Setting::MayCureOthers,
        is_steady: false,
        comes_from_data: false,
        rule: |_| None,
        is_last_resort: false,
        is_ruled_out: |_| false,
    };
}

macro_rules! register {
    ($($cause:ident: $file:ident,)*) => {
        $(pub mod $file;)*

        pub fn traits(cause: Cause) -> &'static Traits {
            match cause {
                $(Cause::$cause => &$file::TRAITS,)*
            }
        }
    };
}
each_cause!(register);

/// The cause as a suspect, with the steps that would decide.
pub fn suspect(cause: Cause) -> Finding {
    let traits = traits(cause);
    let steps = traits.to_decide.iter().map(|&(kind, text)| kind.step(text));
    Finding::new(cause, Grade::Suspected, traits.maybe, Steps(steps.collect()))
}

/// The causes that list this error, likeliest first.
pub fn explaining(error: &str) -> Vec<Cause> {
    let place = |cause| traits(cause).explains.iter().find(|(name, _)| *name == error);
    let mut causes = Cause::ALL.to_vec();
    causes.retain(|&cause| place(cause).is_some());
    causes.sort_by_key(|&cause| place(cause));
    causes
}

/// The step that shows more of a fault in a kernel than one run did.
pub fn look_closer(case: &Case<'_>) -> Step {
    StepKind::Bisect.step(if case.scene().is_some() && case.replays().is_none() {
        "replays the saved kernel to find the value at fault, here or on another machine, and reruns the job only if that is not enough"
    } else {
        "reruns the program, and shows the kernel's inputs and who wrote them"
    })
}

#[cfg(test)]
pub fn explained_errors() -> impl Iterator<Item = &'static str> {
    Cause::ALL.iter().flat_map(|&cause| traits(cause).explains).map(|&(error, _)| error)
}
