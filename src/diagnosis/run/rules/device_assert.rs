//! A kernel's own check failed.

use crate::diagnosis::log::assert_finding;
use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::running::ASSERT;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let subject = case.subject();
    let here = case.only().map_or("before the kernel".into(), |only| {
        format!("just before {}", case.view.place(&only.inner().call))
    });
    let Some(assert) = case.assert() else {
        let summary = format!("an assert failed in {subject}");
        let next = "rerun with `gpudiag run --dump`, which shows the assert's line and the thread";
        let evidence =
            "the error is a device-side assert, but its text is not in the output".to_owned();
        return (case.code() == Some(ASSERT)).then(|| {
            Finding::new(Cause::DeviceAssert, Grade::Inferred, summary, next).because([evidence])
        });
    };
    let finding = assert_finding(assert);
    let (summary, next) = match finding.cause {
        Cause::IndexOutOfRange => (
            format!("an index passed to {subject} is out of range"),
            format!(
                "print the smallest and largest index {here}, and compare them with the size of what they index"
            ),
        ),
        _ => (
            format!("a check failed in {subject}"),
            format!("test the assert's condition on the inputs {here}"),
        ),
    };
    Some(Finding { summary, next, ..finding }.blaming(Blame::Program))
}
