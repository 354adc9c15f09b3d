//! Replays of a run's scene: what they find out, and the bounds on them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::case::Case;

/// Nothing in the memory or the parameters gives the limit away.
const LOOKUP: &str = r#"
    static long ids[300];
    for (int i = 0; i < 300; i++) ids[i] = i * 7919 % 700;
    ids[123] = 780;
    LAUNCH(kernel("lookup"), NULL, &(CUdeviceptr){upload(ids, sizeof ids)}, &(int){300});
"#;

fn replays(case: &Case) -> Value {
    serde_json::from_str(&case.read("run/replays.json")).unwrap()
}

fn list(replays: &Value) -> impl Iterator<Item = &Value> {
    replays["list"].as_array().unwrap().iter()
}

/// The values that entry `index` was given, in the replays that passed and in those that failed.
fn values(replays: &Value, index: u64) -> [Vec<i64>; 2] {
    [true, false].map(|passed| {
        let fitting = list(replays).filter(|replay| (replay["ending"] == "passed") == passed);
        let changes = fitting.map(|replay| &replay["change"]["replace"]);
        changes.filter(|it| it[0]["index"] == index).filter_map(|it| it[1].as_i64()).collect()
    })
}

#[test]
fn the_entry_and_its_limit_are_found_and_the_status_stays_the_programs() {
    let case = Case::new(&[]).compiled(LOOKUP, &[]);
    let run = case.gpudiag(&["run", "--post-mortem=full", "--out", "run", "./program"], "run");
    assert_eq!(run.code, Some(3), "{run}");
    let place = run.said.find("program.c").zip(run.said.find("replaying lookup"));
    assert!(place.is_some_and(|(place, replays)| place < replays), "{run}");
    let replays = replays(&case);
    let [passing, failing] = values(&replays, 123);
    assert_eq!((passing.iter().max(), failing.iter().min()), (Some(&776), Some(&777)), "{replays}");
    assert!(failing.len() <= 3 && replays["stopped"].is_null(), "{replays}");
    let finding = run.report["findings"][0].to_string();
    assert!(["entry 123", "780", "0 to 776"].iter().all(|part| finding.contains(part)), "{run}");
    let first = &replays["list"][0];
    assert_eq!(first["ending"]["failed"], replays["original"]);
    assert_eq!(first["ending"]["failed"]["assert"]["thread"], json!([123, 0, 0]));
}

#[test]
fn the_one_that_fails_is_told_from_others_on_busy_streams() {
    let case = Case::of_c(
        r#"
        CUdeviceptr value = upload(&(long){-5}, 8), row = upload(&value, 8), bad = upload(&row, 8);
        CUdeviceptr good = upload(&(CUdeviceptr){upload(&(CUdeviceptr){upload(NULL, 8)}, 8)}, 8);
        CUfunction slow = kernel("slow_chase");
        CUstream streams[3];
        for (int i = 0; i < 3; i++) streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
        for (int i = 0; i < 3; i++) LAUNCH(slow, streams[i], i == 1 ? &bad : &good);
    "#,
    );
    let replays = replays(&case);
    let unchanged = list(&replays).filter(|replay| replay["change"] == "nothing");
    let passed: Vec<_> = unchanged.map(|replay| replay["ending"] == "passed").collect();
    assert_eq!(passed, [true, false, true], "{replays}");
    let report: Value = serde_json::from_str(&case.read("run/report.json")).unwrap();
    assert_eq!(
        (&report["fault"]["certainty"], &report["fault"]["launch"]),
        (&json!("exact"), &json!(2))
    );
}

#[test]
fn a_null_pointer_is_proven_by_giving_it_a_buffer() {
    let case = Case::of_c(
        r#"LAUNCH(kernel("_Z7consumePiPKl"), NULL, &(CUdeviceptr){upload(NULL, 64)}, &(CUdeviceptr){0});"#,
    );
    let report: Value = serde_json::from_str(&case.read("run/report.json")).unwrap();
    let lead = &report["findings"][0];
    assert_eq!(
        (&lead["cause"], &lead["grade"]),
        (&json!("null-pointer"), &json!("inferred")),
        "{lead}"
    );
    assert!(lead["evidence"].to_string().contains("passes once"), "{lead}");
}

#[test]
fn a_stored_host_pointer_is_proven_by_pointing_it_at_the_gpu() {
    let case = Case::of_c(
        r#"static long value, *row = &value; LAUNCH(kernel("chase"), NULL, &(CUdeviceptr){upload(&(long **){&row}, 8)});"#,
    );
    let report: Value = serde_json::from_str(&case.read("run/report.json")).unwrap();
    let lead = &report["findings"][0];
    assert_eq!((&lead["cause"], &lead["grade"]), (&json!("host-pointer"), &json!("observed")));
    let replays = replays(&case);
    let tries = list(&replays).filter(|replay| replay["change"]["repoint"].is_object());
    assert_eq!(Vec::from_iter(tries.map(|it| it["ending"] == "passed")), [false, true]);
}

#[test]
fn a_node_of_a_graph_is_replayed_and_reproduced() {
    let case = Case::of_c(
        r#"
        CUdeviceptr table = upload(NULL, 4000), rows = upload((long[]){1, 2, 3, 4}, 32);
        CUfunction crop = kernel("crop"), gather = kernel("gather");
        CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
        CUgraph graph;
        CUgraphExec executable;
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        for (long node = 0; node < 40; node++) {
            CHECK(LAUNCH(crop, stream, &table, &node));
            if (node == 30) CHECK(LAUNCH(gather, stream, &table, &rows, &(int){4}));
        }
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        CHECK(cuMemcpyHtoD_v2(rows + 16, &(long){FAR}, 8));
        cuGraphLaunch(executable, stream);
    "#,
    );
    case.delete_program();
    let found = case.reproduced(&[], "cudaErrorIllegalAddress");
    assert!(found["user_data"].as_str().unwrap().contains("0x200000000 at byte 16"), "{found}");
    assert!(case.read("repro/replay.json").contains("gather"));
}

#[test]
fn failing_launches_are_bounded_and_a_later_command_goes_on_in_another_place() {
    let flags = ["--post-mortem=full", "--replay-failures", "1"];
    let case = Case::new(&[]).compiled(LOOKUP, &[]).failing_with(&flags, &["./program"]);
    let cut = replays(&case);
    assert_eq!((list(&cut).count(), &cut["stopped"]), (1, &json!("out-of-failures")));
    case.delete_program();
    fs::rename(case.path("run"), case.path("moved")).unwrap();
    let bisect = case.gpudiag(&["bisect", "moved"], "moved/bisect");
    assert!(bisect.said.contains("780"), "{bisect}");
    fs::rename(case.path("moved"), case.path("run")).unwrap();
    assert_eq!(values(&replays(&case), 123)[0].iter().max(), Some(&776));
}

#[test]
fn a_run_that_only_saves_makes_no_replay() {
    let case = Case::new(&[]).compiled(LOOKUP, &[]);
    let case = case.failing_with(&["--post-mortem=save"], &["./program"]);
    assert!(case.path("run/scene").exists() && !case.path("run/replays.json").exists());
}

/// It traps in the program, and then never ends in a replay.
const STUCK: &str = r#"
    setenv("IN_THE_PROGRAM", "1", 1);
    LAUNCH(kernel("stuck"), NULL, &(CUdeviceptr){upload(NULL, 8)});
"#;

#[test]
fn a_replay_that_never_ends_is_bounded_in_time() {
    let flags = ["--post-mortem=full", "--replay-time", "1s"];
    let case = Case::new(&[]).compiled(STUCK, &[]).failing_with(&flags, &["./program"]);
    assert_eq!(replays(&case)["stopped"], "out-of-time");
}

#[test]
fn ctrl_c_ends_the_replays_and_keeps_the_report_and_the_status() {
    let case = Case::new(&[]).compiled(STUCK, &[]);
    let mut command = case.command(env!("CARGO_BIN_EXE_gpudiag"));
    command.args(["run", "--post-mortem=full", "--out", "run", "./program"]);
    let mut run = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Ctrl-C stops")));
    crate::support::succeed(Command::new("kill").args(["-INT", &run.id().to_string()]));
    lines.for_each(drop);
    assert_eq!(run.wait().unwrap().code(), Some(3));
    assert_eq!(replays(&case)["stopped"], "interrupted");
    assert!(case.read("run/report.txt").contains("stuck"));
}
