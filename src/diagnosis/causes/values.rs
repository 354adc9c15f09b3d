//! The finding for a fault that one value explains, which several causes share.

use super::look_closer;
use crate::diagnosis::asserts;
use crate::diagnosis::case::bad_scalar::BadScalar;
use crate::diagnosis::case::bad_value::{BadValue, Shown};
use crate::diagnosis::case::{Case, origin};
use crate::human::{ordinal, signed};
use crate::report::{Blame, Cause, Finding, StepKind, Steps};

/// `cure` is what to do about the value once it is found in the data or the code.
pub fn of_entry(
    case: &Case<'_>,
    cause: Cause,
    bad: &BadValue,
    summary: String,
    cure: &str,
) -> Finding {
    let origin = origin::of(case, bad);
    let value = match bad.shown {
        Shown::OutOfOrder { .. } => "that order".into(),
        _ => bad.text(),
    };
    let next = match (&origin.upload, &origin.culprit) {
        _ if bad.is_paired => {
            "convert the indices to the 64-bit type that the kernel reads, or declare them as 32-bit in the kernel".into()
        }
        _ if origin.overtaken.is_some() => {
            Steps::from("wait for that stream before this line, with wait_stream or an event")
                .then(StepKind::Bisect.step("reruns the program, and shows whether a wait cures it"))
        }
        _ if origin.is_unwritten => {
            "fill the whole tensor, as torch.zeros does, or pass on only the part that was filled".into()
        }
        (Some(place), _) => {
            let repeat = case.only().and_then(|only| only.work.repeat).filter(|&it| it > 1);
            let when = repeat.map(|it| format!(" (the op met it in its {} call)", ordinal(it)));
            format!(
                "look for {value} in the data that {place} copies{}; {cure}",
                when.unwrap_or_default()
            )
            .into()
        }
        (None, Some(_)) => format!("fix the line that wrote {value}; {cure}").into(),
        _ if bad.is_overwritten => Steps::from(
            StepKind::RunGuard.step("makes an overrun fault in the kernel that does it"),
        )
        .then(StepKind::Bisect.step("reruns the program, and names the op that wrote over them"))
        .then(StepKind::Manual.step("check that the buffer was filled with integers")),
        (None, None) => {
            Steps::from(format!("find the data or the code that makes {value}; {cure}"))
                .then(look_closer(case))
        }
    };
    let finding = Finding::new(cause, bad.grade(), summary, next).because(bad.evidence(case));
    let halves = bad.is_paired.then(|| {
        let [low, high] = [bad.value as i32, (bad.value >> 32) as i32].map(|it| signed(it.into()));
        format!("as 32-bit numbers its bytes are {low} and {high}, so the list seems to be narrower than the kernel reads it")
    });
    let finding = finding.because(halves);
    let finding = finding.because(case.assert().map(asserts::evidence)).because(origin.evidence);
    Finding { culprit: origin.culprit, ..finding.blaming(Blame::Program) }
}

pub fn of_parameter(case: &Case<'_>, cause: Cause, bad: BadScalar, what: &str) -> Finding {
    let (name, value) = (bad.name, signed(bad.value));
    let limit = bad.limit.map(|limit| format!("; it takes at most {}", signed(limit)));
    let summary = format!(
        "{} {what} when {name} became {value}{}",
        case.subject(),
        limit.unwrap_or_default()
    );
    let next =
        format!("find out why the caller passed {value}, and check it against the buffer's size");
    let finding = Finding::new(cause, bad.grade, summary, next).because(bad.evidence);
    finding.because(case.assert().map(asserts::evidence)).blaming(Blame::Program)
}
