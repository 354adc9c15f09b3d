//! Trials that were recorded on a real GPU.

use std::collections::BTreeMap;
use std::fs::{self, File};

use super::writer::Writer;
use super::*;
use crate::report::{Cause, Grade};

pub fn recorded(name: &str) -> (tempfile::TempDir, Run) {
    let path = format!("{}/tests/recordings/trials/{name}.json.gz", env!("CARGO_MANIFEST_DIR"));
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(File::open(path).unwrap()));
    let files: BTreeMap<String, String> = serde_json::from_str(&text.unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in &files {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        let (name, bytes) = match name.strip_suffix(".hex") {
            Some(name) => (name, (0..text.len()).step_by(2).map(byte).collect()),
            None => (&**name, text.clone().into_bytes()),
        };
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let run = Run::open(folder.path()).unwrap();
    (folder, run)
}

fn watched(name: &str) -> (Finding, Option<Writer>) {
    let (folder, run) = recorded(name);
    let read = |case: &Case<'_>| {
        let look = Look::read(folder.path(), case);
        let (finding, input) = look.explain(case).unwrap();
        (finding, writer::find(case, &look, input.as_ref()))
    };
    with_case(&run, read).unwrap()
}

fn source(finding: &Finding) -> &str {
    finding
        .culprit
        .as_ref()
        .and_then(|culprit| culprit.location.as_ref()?.source.as_deref())
        .unwrap()
}

#[test]
fn a_dumps_address_shows_a_32_bit_wrap() {
    let (finding, _) = watched("triton_overflow");
    assert_eq!((finding.cause, finding.grade), (Cause::IntegerOverflow, Grade::Inferred));
    assert!(finding.evidence[0].contains("elements of 2 bytes"), "{finding:?}");
}

#[test]
fn with_no_address_a_second_failure_at_the_same_size_shows_the_wrap() {
    let (folder, mut run) = recorded("triton_overflow");
    let faults = &mut run.processes[0].dump.as_mut().unwrap().faults;
    faults.iter_mut().flat_map(|fault| &mut fault.threads).for_each(|thread| thread.address = None);
    let read = |case: &Case<'_>| Look::read(folder.path(), case).explain(case).unwrap().0;
    let finding = with_case(&run, read).unwrap();
    assert_eq!((finding.cause, finding.grade), (Cause::IntegerOverflow, Grade::Inferred));
    assert!(finding.summary.ends_with("passed 2^31 and wrapped around"), "{finding:?}");
    assert!(!finding.summary.contains("may have"), "{finding:?}");
    let [sizes, again] = &finding.evidence[..] else { panic!("{finding:?}") };
    assert!(sizes.contains("blocks times its stride") && again.contains("again"), "{finding:?}");
    assert_eq!(finding.blame, Some(crate::report::Blame::Program));
}

#[test]
fn a_stored_pointer_is_blamed_only_if_the_bad_address_is_in_its_freed_buffer() {
    let (folder, mut run) = recorded("stale_table");
    let explain =
        |run: &Run| with_case(run, |case| Look::read(folder.path(), case).explain(case)).unwrap();
    let (finding, _) = explain(&run).unwrap();
    assert_eq!((finding.cause, finding.grade), (Cause::UseAfterFree, Grade::Inferred));
    assert!(finding.evidence[0].contains("at byte 64"), "{finding:?}");
    assert!(source(&finding).contains("cudaFree(entries[4].data)"), "{finding:?}");
    let faults = &mut run.processes[0].dump.as_mut().unwrap().faults;
    let threads = faults.iter_mut().flat_map(|fault| &mut fault.threads);
    threads.for_each(|thread| thread.address = Some(1 << 40));
    assert!(explain(&run).is_none());
}

#[test]
fn a_bad_index_in_the_data_is_no_stray_write() {
    let (finding, writer) = watched("embedding_index");
    assert!(finding.summary.ends_with("index 5003 at [11, 90]; the table has 5000 rows"));
    assert!(
        matches!(writer, Some(Writer::Ordinary { fact, .. }) if fact.contains("program.py:23"))
    );
}

#[test]
fn a_write_into_the_next_tensor_of_the_pool_is_stray() {
    let (_, Some(Writer::Stray(finding))) = watched("silent_corruptor") else {
        panic!("no stray write")
    };
    assert_eq!(finding.grade, Grade::Inferred);
    assert!(source(&finding).starts_with("fill_padded["), "{finding:?}");
}

#[test]
fn a_sync_point_shows_which_two_ops_race() {
    let (_folder, run) = recorded("stream_race");
    let [(point, words)] = &race::overlaps(&run)[..] else { panic!("not one sync point") };
    assert!(words.ends_with("program.py:19"), "{words}");
    let finding = race::explain(&run, &[*point], String::new());
    assert_eq!((finding.grade, source(&finding)), (Grade::Inferred, "indices.copy_(source)"));
}

/// The padding of the next kernel's parameters happens to hold the buffer's address too.
#[test]
fn with_no_sync_point_to_go_by_neither_of_two_pairs_is_blamed() {
    let finding = race::explain(&recorded("stream_race").1, &[], String::new());
    assert!(finding.culprit.is_none(), "{finding:?}");
    assert!(finding.summary.contains("one of 2 pairs"), "{finding:?}");
}
