//! Diagnoses runs that were recorded on a real GPU, and holds them to the truth in cases.toml.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use flate2::read::GzDecoder;
use serde_json::Value;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
/// Cases whose cause is in the GPU's memory, or takes a replay.
const NEED_A_SCENE: &[&str] = &[
    "backward_oob",
    "cudnn_victim",
    "dependent_launch",
    "embedding_index",
    "engine_launch_failure",
    "many_streams",
    "stale_table",
    "triton_overflow",
    "wide_rows",
];

fn report(name: &str, format: &str) -> String {
    let recording = format!("{TESTS}/recordings/{name}.json.gz");
    let files = GzDecoder::new(File::open(recording).unwrap());
    let files: BTreeMap<String, String> =
        serde_json::from_reader(std::io::BufReader::new(files)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        let (path, bytes) = match name.strip_suffix(".hex") {
            Some(name) => {
                (folder.path().join(name), (0..text.len()).step_by(2).map(byte).collect())
            }
            None => (folder.path().join(name), text.into_bytes()),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpudiag"));
    let output = command.args(["report", "--format", format]).arg(folder.path()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn diagnose(name: &str) -> Value {
    serde_json::from_str(&report(name, "json")).expect(name)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn holds(text: &Value, part: &Value) -> bool {
    part.as_str().is_none_or(|part| text.as_str().is_some_and(|text| text.contains(part)))
}

fn is_on(frame: &Value, lines: &Value) -> bool {
    list(lines).iter().any(|line| holds(&frame["source"], line))
}

/// What is wrong with a report. It follows the rules of tests/gpu/score.
fn check(report: &Value, truth: &Value, must_find_cause: bool) -> Result<(), &'static str> {
    let need = |condition: bool, what| condition.then_some(()).ok_or(what);
    need(report["outcome"] == truth["outcome"].as_str().unwrap_or("fault"), "the outcome")?;
    let (fault, lead) = (&report["fault"], &report["findings"][0]);
    if !truth["outcome"].is_null() {
        return need(lead["grade"] != "observed", "a finding, with no fault");
    }
    let is_site = |site: &Value| {
        is_on(&site["location"], &truth["at"])
            && ["kernel", "op"].iter().all(|key| holds(&site[key], &truth[key]))
    };
    let candidates = list(&fault["candidates"]);
    let is_narrowed =
        truth["streams"] == true && candidates.len() <= 4 && candidates.iter().any(is_site);
    need(
        fault["certainty"] == "exact" && is_site(fault)
            || fault["certainty"] == "narrowed" && is_narrowed,
        "the place",
    )?;
    need(truth["error"].is_null() || list(&truth["error"]).contains(&fault["error"]), "the error")?;
    need(truth["rank"].is_null() || truth["rank"] == fault["rank"], "the rank")?;

    let is_cause = list(&truth["cause"]).contains(&lead["cause"]);
    if !must_find_cause {
        return need(
            is_cause
                || lead["grade"] == "suspected"
                || list(&truth["shown"]).contains(&lead["cause"]),
            "a wrong cause",
        );
    }
    need(is_cause && lead["grade"] != "suspected", "the cause")?;
    let own = list(&lead["culprit"]["stack"])
        .iter()
        .filter(|frame| holds(&frame["file"], &"/program.".into()));
    let mut frames = own.take(2).chain([&lead["culprit"]["location"]]);
    need(
        truth["culprit"].is_null() || frames.any(|frame| is_on(frame, &truth["culprit"])),
        "the culprit",
    )?;
    let words = format!("{}{}", lead["summary"], lead["evidence"]);
    need(list(&truth["says"]).iter().all(|it| fits(it, &words)), "the words")?;
    need(list(&truth["advice"]).iter().all(|it| fits(it, &lead["next"].to_string())), "the advice")
}

/// The regex crate cannot look behind, so that part of a pattern is left to the scorer.
fn fits(pattern: &Value, text: &str) -> bool {
    let pattern = pattern.as_str().unwrap().replace(r"(?<![\d.])", r"(^|[^\d.])");
    regex::Regex::new(&pattern).unwrap().is_match(text)
}

fn truths() -> BTreeMap<String, Value> {
    toml::from_str(&fs::read_to_string(format!("{TESTS}/gpu/faults/cases.toml")).unwrap()).unwrap()
}

fn is_recorded(name: &str) -> bool {
    fs::exists(format!("{TESTS}/recordings/{name}.json.gz")).unwrap()
}

/// Checks each case that has a recording in this folder of tests/recordings.
fn check_all(folder: &str, must_find_cause: impl Fn(&str, &Value) -> bool) {
    let mut wrong = Vec::new();
    for (name, truth) in
        truths().iter().filter(|(name, _)| is_recorded(&format!("{folder}/{name}")))
    {
        let report = diagnose(&format!("{folder}/{name}"));
        let checked = check(&report, truth, must_find_cause(name, truth));
        wrong.extend(checked.err().map(|what| format!("{name}: {what}: {}", report["summary"])));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn every_case_has_a_recording() {
    let mut missing = truths();
    missing.retain(|name, _| !is_recorded(name) && !is_recorded(&format!("scenes/{name}")));
    assert_eq!(Vec::from_iter(missing.keys()), [""; 0]);
}

#[test]
fn runs_without_a_scene_give_the_place_and_no_wrong_cause() {
    check_all(".", |name, truth| truth["needs"].is_null() && !NEED_A_SCENE.contains(&name));
}

#[test]
fn first_runs_give_the_cause() {
    check_all("scenes", |_, truth| truth["needs"].is_null());
}

#[test]
fn searches_give_their_answer_again() {
    check_all("searches", |_, _| true);
}

#[test]
fn a_fault_that_cuda_gdb_caught_is_a_fault_though_cuda_gdb_succeeds() {
    let report = diagnose("under_cuda_gdb");
    assert_eq!(report["fault"]["error"], "cudaErrorIllegalAddress", "{report}");
    // The breadcrumbs went on to a later kernel, `warm`.
    assert!(!report["fault"].to_string().contains("warm"), "{report}");
    assert_eq!(report["findings"][0]["cause"], "null-pointer", "{report}");
    assert!(report["unseen"].to_string().contains("cuda-gdb"), "{report}");
}

#[test]
fn under_compute_sanitizer_its_report_gives_the_cause_and_the_kernels_line() {
    let report = diagnose("under_compute_sanitizer");
    let fault = &report["fault"];
    assert_eq!((&fault["kernel"], &fault["location"]["line"]), (&"histogram".into(), &13.into()));
    assert_eq!(fault["device_location"]["line"], 5, "{report}");
    assert_eq!(fault["surfaced"]["line"], 15, "{report}");
    assert_eq!(report["findings"][0]["cause"], "null-pointer", "{report}");
}

/// The driver never reported this kernel's fault, and a time limit ended the job.
#[test]
fn a_job_that_was_ended_with_the_gpu_stuck_gets_no_all_clear() {
    let report = diagnose("ended_while_stuck");
    assert_eq!(
        (&report["outcome"], &report["findings"][0]["cause"]),
        (&"unknown".into(), &"hang".into())
    );
    assert!(report["findings"][0]["evidence"].to_string().contains("permute"), "{report}");
}

#[test]
fn compiled_work_is_placed_at_the_call_and_names_the_function() {
    let fault = &diagnose("compiled_lookup")["fault"];
    assert!(fault["evidence"].to_string().contains("from bias_for at program.py:5"), "{fault}");
}

#[test]
fn an_assert_of_pytorchs_clears_a_matrix_product_on_another_stream() {
    let fault = &diagnose("loader_thread")["fault"];
    assert_eq!((&fault["certainty"], &fault["op"]), (&"exact".into(), &"aten::scatter_".into()));
    assert!(fault["evidence"].to_string().contains("cuDNN or cuBLAS"), "{fault}");
}

#[test]
fn the_readme_and_the_example_show_what_gpudiag_says() {
    let file = |name| fs::read_to_string(format!("{TESTS}/../{name}")).unwrap();
    let text = report("scenes/lightning_shuffle", "text");
    assert!(file("README.md").contains(&text), "the README should show:\n{text}");
    assert_eq!(file("reports/examples/run.json"), report("scenes/embedding_index", "json"));
}
