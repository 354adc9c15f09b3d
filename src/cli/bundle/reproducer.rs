//! Picks and redacts the files of a reproducer's folder.

use std::fs::{self, DirEntry};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::archive::Entry;
use super::listing::Listing;
use super::read_text;
use crate::render::{self, Redact};

/// What `gpudiag repro` writes. Anything else was put there later, and could hold anything.
const SCRIPTS: [&str; 3] = ["run.sh", "repro.py", "replay.json"];
const REPORTS: [&str; 2] = ["ISSUE.md", "report.json"];
const CONTENTS: [&str; 2] = ["code", "data"];
const MOST_FILES: usize = 10_000;

pub fn is_one(folder: &Path) -> bool {
    folder.join("run.sh").is_file()
}

pub fn entries(folder: &Path, redact: Redact, listing: &mut Listing) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut folders = vec![(folder.to_path_buf(), String::new())];
    while let Some((folder, inside)) = folders.pop() {
        for item in sorted(&folder)? {
            let relative = format!("{inside}{}", item.file_name().to_string_lossy());
            let (name, path) = (format!("repro/{relative}"), item.path());
            let listed = |list: &[&str]| list.contains(&relative.as_str());
            // This does not follow a link, which could lead to any private file.
            let metadata = item.metadata().with_context(|| path.display().to_string())?;
            if metadata.is_dir() && (listed(&CONTENTS) || !inside.is_empty()) {
                folders.push((path, format!("{relative}/")));
            } else if metadata.is_file() && !inside.is_empty() {
                entries.push(Entry::file(name, path, metadata.len()));
            } else if metadata.is_file() && (listed(&SCRIPTS) || listed(&REPORTS)) {
                let text = read_text(&path).with_context(|| path.display().to_string())?;
                let clean = redacted(&relative, &text, redact, listing);
                if listed(&SCRIPTS) && clean != text {
                    listing.notes.push(format!(
                        "redaction changed {name}: unpack it and check that it still fails"
                    ));
                }
                entries.push(Entry::text(name, clean));
            } else {
                listing.left_out.push(name);
            }
            ensure!(
                entries.len() + folders.len() <= MOST_FILES,
                "the reproducer has more than {MOST_FILES} files. Pack the rest with --no-repro"
            );
        }
    }
    Ok(entries)
}

fn sorted(folder: &Path) -> Result<Vec<DirEntry>> {
    let items: std::io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let mut items = items.with_context(|| format!("cannot list {}", folder.display()))?;
    items.sort_by_key(DirEntry::file_name);
    Ok(items)
}

fn redacted(name: &str, text: &str, redact: Redact, listing: &mut Listing) -> String {
    let json = name.ends_with(".json").then(|| serde_json::from_str::<Value>(text).ok());
    let Some(original) = json.flatten() else { return redact(text) };
    listing.note_frames(&original);
    if let Ok(reproducer) = Deserialize::deserialize(&original["reproducer"]) {
        listing.reproducer = Some(reproducer);
    }
    let mut clean = original.clone();
    render::redact_json(&mut clean, redact);
    if clean == original { text.to_owned() } else { render::json(&clean) }
}
