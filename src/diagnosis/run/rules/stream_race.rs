//! The kernel that faulted used memory that another stream had yet to fill.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::view::stream_name;
use crate::diagnosis::run::{parameters, running};
use crate::evidence::run::work::{Action, Work};
use crate::render::words::stream as stream_in_words;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let (view, victim) = (case.view, case.only().filter(|_| case.code().is_some())?);
    let pointers = parameters::pointers(view, victim.inner());
    let others = view.process.streams.iter().filter(|stream| stream.id != victim.stream.id);
    let earlier = others.flat_map(|stream| {
        let open = move |work: &&Work| {
            work.precedes(victim.work.call.tick) && running::is_shown_unfinished(stream, work)
        };
        stream.unfinished.iter().filter(open).map(move |work| (stream, work))
    });
    // A copy or fill says what it writes. Two kernels that share a buffer may both only read it.
    let shared = earlier.filter_map(|(stream, work)| {
        let (grade, pointer) = match work.action {
            Action::Copy { to, bytes, .. } | Action::Fill { to, bytes } => (
                Grade::Inferred,
                pointers.iter().find(|pointer| {
                    pointer.address.checked_sub(to).is_some_and(|offset| offset < bytes)
                })?,
            ),
            _ => {
                let theirs = parameters::pointers(view, work);
                let is_buffer =
                    |address| view.process.ledger.region_at(address, work.call.tick).is_some();
                (
                    Grade::Suspected,
                    pointers.iter().find(|own| {
                        is_buffer(own.address)
                            && theirs.iter().any(|other| other.address == own.address)
                    })?,
                )
            }
        };
        Some((grade, stream, work, pointer))
    });
    let (grade, stream, writer, pointer) = shared.min_by_key(|&(grade, ..)| grade)?;
    let (reader, other) = (view.name(victim.inner()), stream_in_words(&stream_name(stream)));
    let summary = match grade {
        Grade::Suspected => {
            format!("{reader} may have used a buffer before {other} had finished with it")
        }
        _ => format!("{reader} used a buffer that {other} had not yet filled"),
    };
    let next = format!(
        "make {} wait for {other} first, with wait_stream or an event",
        stream_in_words(&stream_name(victim.stream))
    );
    let evidence = format!(
        "{} is {:#x}, which {} was given earlier and had not finished with; no wait lies between the two",
        pointer.name,
        pointer.address,
        view.name(writer)
    );
    let finding = Finding::new(Cause::StreamRace, grade, summary, next)
        .because([evidence])
        .blaming(Blame::Program);
    Some(Finding {
        culprit: view.culprit("the unfinished work was issued", &writer.call),
        ..finding
    })
}
