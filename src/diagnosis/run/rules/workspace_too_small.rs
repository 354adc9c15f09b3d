//! A library call was given less workspace than its algorithm needs.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::tensors;
use crate::evidence::calls::Library;
use crate::render::words::counted;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| failure.library != Library::Driver)?;
    let is_about_it = |line: &&str| {
        let condition = line.rsplit("Reason: ").next().unwrap_or(line).to_ascii_lowercase();
        // A line that quotes a whole call has the word in it only as an argument's name.
        let quotes_a_call = condition.ends_with(')') && condition.contains(", ");
        (condition.contains("workspace") || condition.contains("reservespace"))
            && !quotes_a_call
            && ["<", ">", "null", "insufficient", "small"]
                .iter()
                .any(|word| condition.contains(word))
    };
    let said = failure.reason.lines().any(|line| is_about_it(&line));
    let arguments = tensors::named(failure);
    let given = arguments.iter().find(|argument| {
        !argument.is_pointer && argument.name.to_ascii_lowercase().starts_with("workspacesize")
    });
    let by_status = case.error.as_deref() == Some("CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT")
        && given.is_some();
    let none_given = given.is_some_and(|size| size.value == 0)
        && failure.reason.is_empty()
        && case.family().ends_with("BAD_PARAM");
    let grade = match () {
        () if said => Grade::Observed,
        () if by_status => Grade::Inferred,
        () if none_given => Grade::Suspected,
        () => return None,
    };
    let size = given.map(|size| format!("it was given {}", counted(size.value as u64, "byte")));
    let next = "ask the library for the size (the matching Get…WorkspaceSize call) with the same descriptors and algorithm, and allocate that much";
    let finding = Finding::new(
        Cause::WorkspaceTooSmall,
        grade,
        format!("{} needs a larger workspace than it was given", failure.call.api),
        next,
    );
    Some(finding.because(tensors::reasons(failure).into_iter().chain(size)).blaming(Blame::Program))
}
