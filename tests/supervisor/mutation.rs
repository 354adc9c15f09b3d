//! `gpudiag report` survives any numbers and strings in a saved run.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use crate::harness::Scratch;

const RUNS: [&str; 7] = [
    "./job work fault fail",
    "./job work free work",
    "./job work refused fail",
    "./job work exhaust fail",
    "--leaks ./job work raise 11",
    "--hang-timeout 200ms --on-hang kill ./job work stall stall sync",
    "--dump ./job work fault dump prepared raise 6",
];
const FILES: [&str; 2] = ["run.json", "process-0.json"];
const NUMBERS: [u64; 9] =
    [0, 1, 2, 700, 710, i32::MAX as u64, u32::MAX as u64, i64::MAX as u64, u64::MAX];
const TEXTS: [&str; 8] = ["", "é", "ff", "0x", "<(::", "_Z9é", "/\n\u{1b}[2J", "ffffffffffffffff"];

fn saved(arguments: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("prepared", crate::dumps::dump());
    // With no variables to speak of, the changes fall on what matters.
    let bare = "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH";
    scratch.sh(&format!("ulimit -c 0; {bare} $G run --out out {arguments}"));
    scratch
}

fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, found)),
        Value::Number(_) | Value::String(_) => found.push(value),
        _ => {}
    }
}

#[test]
fn report_never_panics() {
    let mut read_whole = 0;
    for (seed, arguments) in (0..).zip(RUNS) {
        let scratch = saved(arguments);
        let original = Value::from(FILES.map(|name| scratch.json(&format!("out/{name}"))));
        let change = (any::<Index>(), select(&NUMBERS[..]), select(&TEXTS[..]));
        let cases = (prop::collection::vec(change, 1..10), select(&["text", "markdown"][..]));
        let mut runner = TestRunner::new(Config {
            cases: std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap()),
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: 40,
            ..Config::default()
        });
        let whole = std::cell::Cell::new(0);
        let result = runner.run(&cases, |(changes, format)| {
            let (mut files, mut found) = (original.clone(), Vec::new());
            leaves(&mut files, &mut found);
            for (place, number, text) in changes {
                let leaf = place.get_mut(&mut found);
                **leaf = if leaf.is_number() { number.into() } else { text.into() };
            }
            for (at, name) in FILES.iter().enumerate() {
                scratch.write(&format!("out/{name}"), files[at].to_string());
            }
            let ended = scratch.sh(&format!("$G report --format {format} out"));
            prop_assert!(matches!(ended.status.code(), Some(0..=2)), "{}", ended.err);
            prop_assert!(!ended.out.contains('\u{1b}'), "{}", ended.out);
            whole.set(
                whole.get() + u32::from(ended.err.is_empty() && !ended.out.contains("damaged")),
            );
            Ok(())
        });
        result.unwrap_or_else(|error| panic!("{arguments}: {error}"));
        read_whole += whole.get();
    }
    assert!(read_whole > 15, "only {read_whole} changed runs got past the reader");
}

#[test]
#[ignore = "writes fuzz/corpus"]
fn write_fuzzing_seeds() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let [runs, logs] = ["run", "log"].map(|target| project.join("fuzz/corpus").join(target));
    fs::create_dir_all(&runs).and_then(|()| fs::create_dir_all(&logs)).unwrap();
    for (number, arguments) in RUNS.iter().enumerate() {
        let scratch = saved(arguments);
        let files = ["run.json", "gpus.json", "output.log", "process-0.json"];
        let files = files.map(|name| scratch.text(&format!("out/{name}")));
        fs::write(runs.join(format!("seed-{number}")), files.join("\0")).unwrap();
    }
    for folder in ["tests/explain/logs", "tests/gpu/logs"] {
        for file in fs::read_dir(project.join(folder)).unwrap().flatten() {
            if file.path().extension().is_some_and(|end| end == "log") {
                fs::copy(file.path(), logs.join(file.file_name())).unwrap();
            }
        }
    }
}
