//! Overruns that guard mode brings out: into an unmapped page, or into the padding before it.

use std::ops::RangeInclusive;

use crate::diagnosis::case::view::{View, subject};
use crate::diagnosis::case::{Case, parameters};
use crate::diagnosis::names;
use crate::evidence::replay::{Decider, Limit};
use crate::evidence::run::guard::Overrun;
use crate::evidence::run::ledger::{Region, Use, UseKind};
use crate::human::{count, counted};
use crate::report::{Blame, Cause, Finding, Grade, Site};

const MOST_NAMED: usize = 3;
const CURE: &str = "make the kernel's bounds check or mask agree with the buffer's size, or allocate the padding that it expects";

/// What replays have shown of a kernel's overrun.
pub struct Reach<'a> {
    /// It overran each of these. There is at least one.
    pub buffers: Vec<&'a Region>,
    pub at_start: bool,
    /// The farthest access lay between these many bytes from the first of them.
    pub bytes: RangeInclusive<u64>,
    margin: Limit,
}

pub fn reach<'a>(case: &Case<'a>) -> Option<Reach<'a>> {
    let Decider::Margin(limit) = case.decider()? else { return None };
    let (margin, tick) = (case.replays()?.margin()?, case.only()?.work.call.tick);
    let ledger = &case.view.process.ledger;
    let buffers = margin.buffers.iter().map(|padded| ledger.buffer_at(padded.start, tick));
    let buffers: Vec<_> = buffers.collect::<Option<_>>()?;
    let padding = margin.buffers.first()?.end.saturating_sub(buffers[0].range().end);
    let padding = if margin.at_start { 0 } else { padding };
    let bytes = padding.saturating_add(limit.fails as u64 + 1)
        ..=padding.saturating_add(limit.passes as u64);
    Some(Reach { buffers, at_start: margin.at_start, bytes, margin: limit })
}

pub fn by_margin(case: &Case<'_>) -> Option<Finding> {
    let Reach { buffers, at_start, bytes, margin: limit } = reach(case)?;
    let (view, only, first) = (case.view, case.only()?, buffers[0]);
    let (least, most) = bytes.into_inner();
    let side = if at_start { "before the start" } else { "past the end" };
    let (summary, how_far) = match buffers.len() {
        1 => (
            format!("{side} of {}", sized(first)),
            format!("{} to {}", count(least), counted(most, "byte")),
        ),
        several => {
            (format!("{side} of {several} buffers"), format!("up to {}", counted(most, "byte")))
        }
    };
    let pointers = case.buffers(only.inner());
    let describe = |&buffer: &&Region| {
        let pointer = pointers.iter().find(|it| buffer.contains(it.pointer.address));
        let name = pointer.map_or("a parameter", |it| &it.pointer.name);
        format!("{name} points into {}", made(view, buffer))
    };
    let replayed = format!(
        "replayed alone, it passes with {} more before the unmapped page, and fails with {}",
        counted(limit.passes as u64, "byte"),
        count(limit.fails as u64)
    );
    let summary = format!("{} read or wrote {how_far} {summary}", case.subject());
    let finding = Finding::new(Cause::OutOfBounds, Grade::Observed, summary, CURE);
    let finding =
        finding.because(buffers.iter().take(MOST_NAMED).map(describe)).because([replayed]);
    let blame = super::calls::caller(view, &only.inner().call);
    Some(Finding { culprit: view.culprit("allocated", &first.allocated), blame, ..finding })
}

/// The finding, and the work that wrote, if that is known.
pub fn in_padding(view: View<'_>, overrun: &Overrun) -> (Finding, Option<Site>) {
    // A write can leave an element's last bytes as they were, as halving a float does.
    let element = element_size(view, overrun).unwrap_or(1);
    let reach =
        counted(overrun.reach.checked_next_multiple_of(element).unwrap_or(overrun.reach), "byte");
    let buffer = overrun.buffer.as_ref();
    let past = format!("{reach} past the end of {}", buffer.map_or("a buffer".into(), sized));
    let runs_over = |used: &&Use| match (used.kind, buffer) {
        (UseKind::Copy { bytes, .. } | UseKind::Fill { bytes }, Some(buffer)) => {
            let mut written = used.pointers_into(buffer).filter(|it| used.is_known_to_write(it));
            written.any(|it| it.address.saturating_add(bytes) > buffer.range().end)
        }
        _ => false,
    };
    let copy = overrun.uses.iter().find(runs_over);
    let writer = overrun.writer.as_ref().or(copy).map(|used| site(view, used));
    let mut suspects: Vec<String> = Vec::new();
    for used in overrun.uses.iter().filter(|used| used.kernel().is_some()) {
        let named = format!("{} at {}", subject(&site(view, used)), view.place(&used.call));
        suspects.extend((!suspects.contains(&named)).then_some(named));
    }
    let (who, how, next) = match (&writer, copy) {
        (Some(site), None) => (subject(site), "the padding after the buffer was intact just before this launch, and changed just after it".into(), CURE),
        (Some(site), Some(_)) => (subject(site), "its count runs past the buffer, and the padding there has changed".into(), "make the count and the allocation agree: both are in bytes"),
        (None, _) if suspects.is_empty() => ("GPU work".into(), "the padding after the buffer has changed, though no launch was seen to be given the buffer".into(), "check the kernels that get its address from a table in memory"),
        (None, _) => ("GPU work".into(), format!("the padding after the buffer has changed. Among the work that was given the buffer: {}", suspects.join("; ")), "check those kernels' bounds against the buffer's size"),
    };
    let finding =
        Finding::new(Cause::OutOfBounds, Grade::Observed, format!("{who} wrote {past}"), next);
    let finding = finding
        .because([how])
        .because(buffer.map(|buffer| format!("it is {}", made(view, buffer))));
    let culprit = buffer.and_then(|buffer| view.culprit("allocated", &buffer.allocated));
    let blame = overrun
        .writer
        .as_ref()
        .map_or(copy.map(|_| Blame::Program), |it| super::calls::caller(view, &it.call));
    (Finding { culprit, blame, ..finding }, writer)
}

/// By the type with which the writer was given the buffer.
fn element_size(view: View<'_>, overrun: &Overrun) -> Option<u64> {
    let (writer, buffer) = (overrun.writer.as_ref()?, overrun.buffer.as_ref()?);
    let given = writer.pointers_into(buffer).next()?.offset;
    let size = parameters::element_size(&parameters::declared_at(view, writer.kernel()?, given)?);
    buffer.size.is_multiple_of(size).then_some(size)
}

fn site(view: View<'_>, used: &Use) -> Site {
    let kernel = used.kernel().and_then(|key| view.process.kernels.get(&key));
    let symbol = kernel.map(|kernel| kernel.name.clone()).filter(|name| !name.is_empty());
    Site {
        kernel: symbol.as_deref().map(names::kernel),
        symbol,
        repeat: used.repeat,
        ..view.call_site(&used.call)
    }
}

fn sized(buffer: &Region) -> String {
    format!("a buffer of {}", counted(buffer.size, "byte"))
}

fn made(view: View<'_>, buffer: &Region) -> String {
    format!("the {} made at {}", counted(buffer.size, "byte"), view.place(&buffer.allocated))
}
