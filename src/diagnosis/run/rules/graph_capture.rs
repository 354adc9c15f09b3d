//! A call broke the rules of stream capture.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::{tensors, view};
use crate::evidence::calls::Library;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| {
        failure.library == Library::Driver && matches!(failure.code, 900..=908)
    })?;
    let api = &failure.call.api;
    let (summary, next) = match failure.code {
        901 => (
            "a CUDA graph's capture was invalidated by an earlier call".to_owned(),
            "look for a synchronisation, allocation or copy to the host between the capture's start and this call",
        ),
        904 => (
            "a stream that joined a CUDA graph's capture never joined back".to_owned(),
            "make the capturing stream wait for that stream before the capture ends",
        ),
        906 => (
            format!("{api} used the default stream during a CUDA graph's capture"),
            "issue this work on the capturing stream",
        ),
        _ => (
            format!("{api} is not allowed during a CUDA graph's capture"),
            "move this line out of the captured region, and warm up before capturing so that nothing is set up inside it",
        ),
    };
    let evidence = [format!("{api} failed: {}", view::status(failure).text)]
        .into_iter()
        .chain(tensors::reasons(failure));
    Some(
        Finding::new(Cause::GraphCapture, Grade::Observed, summary, next)
            .because(evidence)
            .blaming(Blame::Program),
    )
}
