//! The report as Markdown, for a bug tracker.

use super::{Style, text};
use crate::report::{Report, name_of};

pub fn render(report: &Report) -> String {
    let body = fenced(&text::render(report, Style::PLAIN));
    let mut page = format!("### gpudiag: {}\n\n{body}", name_of(report.outcome));
    let stack = report.fault.as_ref().map_or(&[][..], |fault| &fault.site.stack);
    if !stack.is_empty() {
        let lines: String =
            stack.iter().map(|frame| super::printable(&frame.to_string()) + "\n").collect();
        page += &format!("\n<details><summary>Stack</summary>\n\n{}\n</details>\n", fenced(&lines));
    }
    page
}

/// Wraps lines in a code fence that nothing inside them can close.
pub fn fenced(lines: &str) -> String {
    let longest = lines.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{lines}{fence}\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn backticks_cannot_close_the_fence() {
        assert_eq!(super::fenced("````\n<b>\n"), "`````text\n````\n<b>\n`````\n");
    }
}
