//! The usual causes of each error.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::search::table;
use crate::codes;
use crate::report::{Blame, Cause, Finding, Grade};

/// What is known of an error from its name alone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Usual {
    names: Vec<String>,
    /// Likeliest first.
    pub causes: Vec<Cause>,
    settles: Option<String>,
    next: Option<String>,
    blame: Option<Blame>,
    pub place: Option<Place>,
}

/// How far the place at which an error came out can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Exact,
    Likely,
}

#[derive(Deserialize)]
struct Errors {
    error: Vec<Usual>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wording {
    maybe: String,
    next: String,
}

static ERRORS: LazyLock<Errors> = LazyLock::new(|| table(include_str!("data/errors.toml")));
static WORDINGS: LazyLock<HashMap<Cause, Wording>> =
    LazyLock::new(|| table(include_str!("data/causes.toml")));

/// The entry for an error, for its family, or else the one for any error.
pub fn of(name: &str) -> &'static Usual {
    let entry = |name| ERRORS.error.iter().find(|usual| usual.names.iter().any(|n| n == name));
    let any = || ERRORS.error.last().expect("the table has entries");
    entry(name).or_else(|| entry(codes::family(name))).unwrap_or_else(any)
}

impl Usual {
    /// The cause, for an error that names its own.
    pub fn settled(&self) -> Option<Finding> {
        let (summary, next) = (self.settles.as_ref()?, self.next.as_ref()?);
        let finding = Finding::new(*self.causes.first()?, Grade::Inferred, summary, next);
        Some(Finding { blame: self.blame, ..finding })
    }
}

pub fn suspect(cause: Cause) -> Finding {
    let (maybe, next) = match WORDINGS.get(&cause) {
        Some(wording) => (wording.maybe.clone(), wording.next.as_str()),
        None => (crate::report::name_of(cause), "`gpudiag run -- CMD` names the op that faulted"),
    };
    Finding::new(cause, Grade::Suspected, maybe, next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_real_code_and_every_cause_has_its_words() {
        for usual in &ERRORS.error {
            for name in &usual.names {
                assert_eq!(codes::named(name).map(|code| code.name), Some(name.as_str()));
                assert!(std::ptr::eq(of(name), usual), "{name} is listed twice");
            }
            assert!(usual.causes.iter().all(|cause| WORDINGS.contains_key(cause)));
            assert_eq!(usual.settles.is_some(), usual.settled().is_some());
        }
    }

    #[test]
    fn a_sub_code_falls_back_on_its_family() {
        assert_eq!(of("CUDNN_STATUS_NOT_SUPPORTED_LAYOUT").causes[0], Cause::UnsupportedShape);
        assert_eq!(of("CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH").causes[0], Cause::ArchMismatch);
    }
}
