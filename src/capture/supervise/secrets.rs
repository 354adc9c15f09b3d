//! Learns the secrets on the command line, since programs print their settings.

use std::ffi::{OsStr, OsString};

use crate::redact::{REDACTED, Redactor};

/// Removes the secrets of this process's variables and of the command's arguments.
pub fn redactor(command: &[OsString]) -> Redactor {
    let text = |text: &OsStr| text.to_string_lossy().into_owned();
    let arguments: Vec<String> = command.iter().map(|word| text(word)).collect();
    let shown = Redactor::new([]).arguments(&arguments);
    let secrets = arguments.iter().zip(&shown).flat_map(|(whole, shown)| removed(whole, shown));
    let variables = std::env::vars_os().map(|(name, value)| (text(&name), text(&value)));
    Redactor::new(variables.chain(secrets.map(|secret| ("SECRET".into(), secret.into()))))
}

/// The parts of `whole` that are redacted in `shown`.
fn removed<'a>(whole: &'a str, shown: &str) -> Vec<&'a str> {
    let kept: Vec<&str> = shown.split(REDACTED).collect();
    let [first, between @ .., last] = &kept[..] else { return Vec::new() };
    let inner = whole.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let mut parts = Vec::from_iter(inner);
    for kept in between {
        let split = parts.pop().and_then(|rest| rest.split_once(kept));
        parts.extend(split.into_iter().flat_map(|(secret, rest)| [secret, rest]));
    }
    parts
}
