//! A kernel's own check failed.

use crate::diagnosis::log::assert_meaning;
use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::running::ASSERT;
use crate::report::{Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let subject = case.subject();
    let Some(assert) = case.assert() else {
        let summary = format!("an assert failed in {subject}");
        let next = "rerun with `gpudiag run --dump`, which shows the assert's line and the thread";
        let evidence =
            "the error is a device-side assert, but its text is not in the output".to_owned();
        // A dump has a better finding of its own.
        return (case.code() == Some(ASSERT) && case.dumped().is_none()).then(|| {
            Finding::new(Cause::DeviceAssert, Grade::Inferred, summary, next).because([evidence])
        });
    };
    let finding = assert_meaning(assert);
    let summary = match finding.cause {
        Cause::IndexOutOfRange => format!("an index passed to {subject} is out of range"),
        _ if finding.summary.contains("was given") => {
            format!("a check failed in {subject}: {}", finding.summary)
        }
        _ => format!("a check failed in {subject}"),
    };
    let here = case.only().map_or("before the kernel".into(), |only| {
        format!("just before {}", case.view.place(&only.inner().call))
    });
    let next = format!(
        "{here}, {}; or run `gpudiag bisect`, which shows the inputs and who wrote them",
        finding.next
    );
    Some(Finding { summary, next, ..finding })
}
