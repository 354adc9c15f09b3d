//! The kernel that faulted used memory that another stream was writing, with no wait between them.

use super::Traits;
use crate::diagnosis::case::parameters::{self, Pointer};
use crate::diagnosis::case::running::{self, Running};
use crate::diagnosis::case::view::stream_name;
use crate::diagnosis::case::{Case, What, origin};
use crate::evidence::run::work::{Action, Stream, Work};
use crate::human::stream as stream_in_words;
use crate::report::{Blame, Cause, Finding, Grade, StepKind};

pub const TRAITS: Traits = Traits {
    maybe: "two streams or threads used one buffer with no wait between them",
    to_decide: &[(StepKind::RunSync, "points at a race if the fault goes away there")],
    explains: &[
        ("cudaErrorIllegalAddress", 3),
        ("cudaErrorLaunchFailure", 4),
        ("cudaErrorAssert", 3),
        ("cudaErrorIllegalInstruction", 5),
        ("CUDNN_STATUS_EXECUTION_FAILED", 8),
    ],
    blame: Some(Blame::Program),
    comes_from_data: true,
    rule: check,
    is_ruled_out: |case| case.gpu_was_healthy() || has_one_stream(case),
    ..Traits::DEFAULT
};

struct Race<'a> {
    grade: Grade,
    victim: Running<'a>,
    rival: &'a Work,
    /// None for a rival that came later and has finished.
    stream: Option<&'a Stream>,
    pointer: Pointer,
}

fn check(case: &Case<'_>) -> Option<Finding> {
    case.code().filter(|code| code.can_come_from_data())?;
    [at_the_victim(case), upstream(case)].into_iter().flatten().min_by_key(|finding| finding.grade)
}

/// The bad value was computed from a buffer that unfinished work on another stream declares as its output.
fn upstream(case: &Case<'_>) -> Option<Finding> {
    let (view, reader) = (case.view, origin::of(case, case.bad_value()?).computed_by?);
    let is_input = |address| {
        let mut given = reader.pointers.iter().filter(|pointer| pointer.address == address);
        given.any(|pointer| reader.kernel().is_some_and(|it| origin::only_reads(case, it, pointer)))
    };
    let writes_it = |work: &&Work| {
        let mut pointers = parameters::pointers(view, work).into_iter();
        pointers.any(|it| it.declared.is_some() && !it.is_read_only() && is_input(it.address))
    };
    // The reader has finished, and a wait would have shown that the writer had too.
    let others = view
        .process
        .streams
        .iter()
        .filter(|stream| reader.stream.is_some_and(|own| own != stream.id));
    let writer = others
        .flat_map(|stream| &stream.unfinished)
        .filter(|work| work.precedes(reader.call.tick))
        .find(writes_it)?;
    let (name, place) = (origin::name_of(case, reader), view.place(&reader.call));
    let summary = format!(
        "{name} read a buffer before {} on another stream had written it",
        view.name(writer)
    );
    let evidence = format!(
        "{name} at {place} made the bad value that {} then failed on, from a buffer that {} at {} declares as its output; no wait lies between the two",
        case.subject(),
        view.name(writer),
        view.place(&writer.call)
    );
    let next = format!("before {place}, wait for the other stream, with wait_stream or an event");
    let finding =
        Finding::new(Cause::StreamRace, Grade::Inferred, summary, next).because([evidence]);
    Some(Finding { culprit: view.culprit("the other work was issued", &writer.call), ..finding })
}

fn at_the_victim(case: &Case<'_>) -> Option<Finding> {
    // The driver has checked a copy's addresses, so a kernel beside it is far likelier to fault.
    let mut victims = case.suspects.clone();
    victims.retain(|suspect| suspect.inner().kernel().is_some());
    let is_alone = case.complete && victims.len() == 1;
    let race =
        victims.into_iter().flat_map(|victim| races(case, victim)).min_by_key(|race| race.grade)?;
    let Race { victim, rival, stream, pointer, .. } = race;
    let grade = if is_alone { race.grade } else { Grade::Suspected };

    let view = case.view;
    let (reader, own) = (view.name(victim.inner()), stream_in_words(&stream_name(victim.stream)));
    let other =
        stream.map_or("another stream".into(), |stream| stream_in_words(&stream_name(stream)));
    let summary = match (grade, stream) {
        (Grade::Suspected, _) => {
            format!("{reader} may have used a buffer at the same time as {other}")
        }
        (_, Some(_)) => format!("{reader} used a buffer that {other} had not yet filled"),
        (_, None) => format!("{other} overwrote a buffer that {reader} had yet to finish with"),
    };
    let (relation, next) = match stream {
        Some(_) => (
            "was given earlier and is not known to have finished with",
            format!("make {own} wait for {other} first, with wait_stream or an event"),
        ),
        None => (
            "wrote to while this launch was still pending",
            format!(
                "make the other stream wait for {own} first; in PyTorch, call record_stream on a tensor that two streams use"
            ),
        ),
    };
    let evidence = format!(
        "{} is {:#x}, which {} {relation}; no wait lies between the two",
        pointer.name,
        pointer.address,
        view.name(rival)
    );
    let finding = Finding::new(Cause::StreamRace, grade, summary, next).because([evidence]);
    Some(Finding { culprit: view.culprit("the other work was issued", &rival.call), ..finding })
}

fn has_one_stream(case: &Case<'_>) -> bool {
    matches!(case.what, What::Fatal(_)) && case.complete && case.view.process.streams_used < 2
}

fn races<'a>(case: &Case<'a>, victim: Running<'a>) -> Vec<Race<'a>> {
    let (process, tick) = (case.view.process, victim.work.call.tick);
    let others = process.streams.iter().filter(|stream| stream.id != victim.stream.id);
    let earlier = others.flat_map(|stream| {
        stream
            .unfinished
            .iter()
            .filter(move |work| work.precedes(tick))
            .map(move |work| (work, Some(stream)))
    });
    let overtaking = process
        .finished
        .iter()
        .filter(|work| work.kernel().is_none() && victim.work.precedes(work.call.tick));
    let race = |(rival, stream): (&'a Work, Option<&'a Stream>)| {
        let (grade, pointer) = conflict(case, victim.inner(), rival)?;
        // The last work on a stream has no breadcrumb after it, and may be long finished.
        let overlapped = stream.is_none_or(|stream| running::is_shown_unfinished(stream, rival));
        let grade = if overlapped && !pointer.may_be_stale() { grade } else { Grade::Suspected };
        Some(Race { grade, victim, rival, stream, pointer })
    };
    earlier.chain(overtaking.map(|work| (work, None))).filter_map(race).collect()
}

/// A copy or fill says what it writes. Two kernels that share a buffer may both only read it,
/// unless one is known to write the entry that the other failed on.
fn conflict(case: &Case<'_>, victim: &Work, rival: &Work) -> Option<(Grade, Pointer)> {
    let view = case.view;
    let pointers = parameters::pointers(view, victim).into_iter();
    if let Action::Copy { to, bytes, .. } | Action::Fill { to, bytes } = rival.action {
        let written =
            pointers.filter(|own| own.address.checked_sub(to).is_some_and(|offset| offset < bytes));
        return Some((Grade::Inferred, written.min_by_key(Pointer::may_be_stale)?));
    }
    let theirs = parameters::pointers(view, rival);
    let mut buffers = pointers
        .filter(|own| view.process.ledger.region_at(own.address, rival.call.tick).is_some());
    let shared = buffers.find(|own| {
        theirs.iter().any(|other| {
            other.address == own.address && !(other.is_read_only() && own.is_read_only())
        })
    })?;
    let writer = case.bad_value().and_then(|bad| origin::of(case, bad).overtaken);
    let writes_it = writer.is_some_and(|writer| writer.call.tick == rival.call.tick);
    Some((if writes_it { Grade::Inferred } else { Grade::Suspected }, shared))
}
