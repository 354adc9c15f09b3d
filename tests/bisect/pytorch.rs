//! Searches in real PyTorch, which `GPUDIAG_TEST_TORCH` names. It runs on the CPU, and the ops of
//! gadgets.py fault on the fake driver.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::run::Run;
use crate::support::{Driver, succeed};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

fn python() -> String {
    std::env::var("GPUDIAG_TEST_TORCH").expect("GPUDIAG_TEST_TORCH is not set")
}

fn bisected(program: &str) -> Run {
    let job = Driver::current().gpudiag(&["--post-mortem", "off"], python(), &["job.py"]);
    fs::write(job.scratch().join("job.py"), format!("import torch, gadgets\n{program}")).unwrap();
    let mut run = job.env("PYTHONPATH", format!("{TESTS}/repro:{TESTS}/fake/cuda")).finish();
    run.bisect(&[], 0);
    run
}

/// The shim's record of each program in non_finite.py, with what should be said of it.
fn traced_programs() -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let text = include_str!("non_finite.py");
    let line = 1 + text.lines().position(|line| line.ends_with("# the failing line")).unwrap();
    let plan = json!({"look": {
        "device": "cpu", "kernel": null, "place": {"node": null, "lines": [["job.py", line]]},
        "backward": false, "floats": true, "storages": false, "trace": true, "trace_after": 0,
    }});
    fs::write(folder.path().join("shim.json"), plan.to_string()).unwrap();
    fs::write(folder.path().join("job.py"), text).unwrap();
    let mut command = Command::new(python());
    command.arg("job.py").current_dir(&folder).env("GPUDIAG_TRIAL", folder.path());
    command.env("PYTHONPATH", format!("{TESTS}/../probes/shim"));
    serde_json::from_str(&succeed(command.env("PYTHONDONTWRITEBYTECODE", "1"))).unwrap()
}

const ZERO_BY_ZERO: &str = "for count in torch.tensor([[3, 1], [2, 2], [0, 4]]):
    pooled = (torch.ones(2) * count) / count  # origin
    gadgets.loss(pooled.tanh().sigmoid())";

/// The file in which the second trial's shim described the failing op.
fn record_of_trace(run: &Run) -> PathBuf {
    let files = fs::read_dir(run.folder.join("bisect/trials/2")).unwrap().flatten();
    let mut records = files.filter(|file| file.file_name().to_string_lossy().starts_with("op-"));
    records.next().unwrap().path()
}

fn lead_afresh(run: &Run) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpudiag"));
    let again = command.args(["report", "--format", "json"]).arg(&run.folder).output().unwrap();
    serde_json::from_slice::<Value>(&again.stdout).unwrap()["findings"][0].take()
}

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn a_nan_is_followed_to_its_origin_and_each_kind_gets_its_own_advice() {
    let run = bisected(ZERO_BY_ZERO);
    assert_eq!(run.results(), ["bad", "bad"], "{run}");
    run.assert_cause("non-finite-values", "observed");
    run.assert_on_line("/findings/0/culprit/location", "# origin");
    run.assert_says(
        "/summary",
        "divided 0 by 0 at job.py:3, and that reached gadgets::loss as NaN",
    );

    // The answer is worked out again with each other program's record in place of this one's.
    let record = record_of_trace(&run);
    let mut wrong = Vec::new();
    for program in traced_programs() {
        fs::write(&record, program["record"].to_string()).unwrap();
        let lead = lead_afresh(&run);
        let said = format!("{}\n{}\n{}", lead["summary"], lead["evidence"], lead["next"]);
        let mut words = program["words"].as_array().unwrap().iter().filter_map(Value::as_str);
        if lead["culprit"]["location"]["line"] != program["origin"]
            || lead["cause"] != "non-finite-values"
            || lead["grade"] == "suspected"
            || !words.all(|words| said.contains(words))
        {
            wrong.push(format!("{}: {said}", program["name"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn a_nan_from_compiled_code_is_followed_in_eager_mode() {
    let run = bisected(
        "@torch.compile(backend='aot_eager')
def normalise(rows):
    return rows / rows.norm(dim=1, keepdim=True)  # origin
gadgets.loss(normalise(torch.zeros(2, 3)).sigmoid())",
    );
    run.assert_says("/trials/2/experiment", "without torch.compile");
    run.assert_on_line("/findings/0/culprit/location", "# origin");
}

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn a_custom_ops_call_is_compared_with_its_last_good_one() {
    let run = bisected(
        "lengths = torch.tensor([5, 2, 7, 1, 4, 3, 6, 2])
for starts, scale in ((lengths.cumsum(0) - lengths, 1.0), (lengths, 0.5)):
    gadgets.bags(torch.ones(30), starts, scale)",
    );
    run.assert_cause("device-assert", "inferred");
    run.assert_is("/summary", "a check in gadgets::bags failed on offsets that are out of order");
    for words in [
        "entry 1 of `offsets` was 2 just before the launch, after 5",
        "`scale` went from 1.0 to 0.5, and `offsets` is no longer sorted",
    ] {
        run.assert_says("/findings/0/evidence", words);
    }
    assert_eq!(run.results(), ["bad"]);
}

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn a_nan_that_came_through_a_collective_is_followed_into_the_rank_that_made_it() {
    let run = bisected(ZERO_BY_ZERO);
    let record = record_of_trace(&run);
    let made = fs::read_to_string(&record).unwrap();
    let mut received: Value = serde_json::from_str(&made).unwrap();
    received["trails"]["chance"]["how"] = json!("received");
    received["trails"]["chance"]["origin"]["name"] = json!("c10d::allreduce_");
    fs::write(&record, received.to_string()).unwrap();
    let lead = lead_afresh(&run);
    assert!(lead["summary"].to_string().contains("from another rank"), "{lead:#}");
    assert!(lead["culprit"].is_null(), "{lead:#}");

    fs::write(record.with_file_name("op-1-1-0.json"), made).unwrap();
    let lead = lead_afresh(&run);
    assert!(lead["summary"].to_string().contains("aten::div divided 0 by 0"), "{lead:#}");
    assert!(lead["evidence"].to_string().contains("got it from c10d::allreduce_"), "{lead:#}");
    assert_eq!(lead["grade"], "inferred");
}

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn a_negative_probability_is_not_called_a_nan_for_the_words_of_its_assert() {
    let run = bisected("gadgets.sample(torch.tensor([0.5, -0.25, 0.75]))");
    run.assert_is("/findings/0/cause", "device-assert");
    run.assert_says("/summary", "the negative value -0.25 at [1] of `chances`");
    assert!(!run.at("/findings").to_string().contains("non-finite-values"), "{run}");
}
