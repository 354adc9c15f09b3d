//! Redacts each text of a document before it is laid out. Afterwards, wrapping or escaping could
//! have split a secret from the word that marks it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

use crate::report::Report;

pub type Redact<'a> = &'a dyn Fn(&str) -> String;

/// The values of the report's enums. A host that is called "fault" must not break them.
static OWN_WORDS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let mut words = BTreeSet::new();
    each_text(&mut schemars::schema_for!(Report).to_value(), "", &mut |field, text| {
        if matches!(field, "enum" | "const") {
            words.insert(text.clone());
        }
    });
    words
});

pub fn redacted(report: &Report, redact: Redact) -> Report {
    let mut document = serde_json::to_value(report).expect("reports hold only string-keyed maps");
    redact_json(&mut document, redact);
    serde_json::from_value(document).expect("only free text was changed")
}

pub fn redact_json(document: &mut Value, redact: Redact) {
    each_text(document, "", &mut |_, text| {
        if !OWN_WORDS.contains(text) {
            *text = redact(text);
        }
    });
}

/// Visits every string, with the name of the field that holds it.
pub fn each_text(value: &mut Value, field: &str, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(field, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, field, visit)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, it)| each_text(it, name, visit))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Cause, Fault, Finding, Grade, Outcome};

    #[test]
    fn free_text_changes_and_the_reports_own_words_do_not() {
        let report = |text: &str| Report {
            fault: Some(Fault { evidence: vec![text.into()], ..Fault::default() }),
            findings: vec![Finding::new(Cause::Hang, Grade::Observed, text, text)],
            ..Report::new(Outcome::Fault, text)
        };
        assert_eq!(redacted(&report("private"), &|_| "gone".into()), report("gone"));
    }
}
