//! Entry points for the targets in `fuzz/`. Each takes any bytes and must not panic.

use crate::{
    diagnosis, evidence,
    render::{self, Format, Style},
    report::Report,
};

/// Reads, diagnoses and renders a GPU core dump.
pub fn dump(bytes: &[u8]) {
    if let Ok(dump) = evidence::dump::parse(bytes) {
        show(&diagnosis::dump::diagnose(&dump));
    }
}

fn show(report: &Report) {
    for format in [Format::Text, Format::Json, Format::Markdown] {
        render::report(report, format, Style::PLAIN);
    }
}
