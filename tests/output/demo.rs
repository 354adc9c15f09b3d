//! `gpudiag demo` without a GPU.

use serde_json::Value;

use crate::*;

#[test]
fn with_no_gpu_it_diagnoses_the_recording_and_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = gpudiag(&["demo"]);
    let text = finish(demo.env("CUDA_VISIBLE_DEVICES", "").current_dir(&folder)).exits(0).out;
    assert_holds(
        &text,
        &["this is a recording, made on a real NVIDIA", "because this machine has no"],
    );
    assert_holds(&text, &["error[index-out-of-range]", "gpu.launch(\"lookup\""]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it left files behind");
}

#[test]
fn it_needs_no_python() {
    let text = finish(gpudiag(&["demo"]).env("PATH", "/nowhere")).exits(0).out;
    assert_holds(&text, &["because python3", "error[index-out-of-range]"]);
}

#[test]
fn the_recording_is_of_the_program_that_it_carries() {
    let json = finish(&mut gpudiag(&["demo", "--recorded", "--format", "json"])).exits(0).out;
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_holds(&report["notes"].to_string(), &["this is a recording"]);
    let (at, program) = (&report["fault"]["location"], include_str!("../../kernels/demo.py"));
    let line = program.lines().nth(at["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert_eq!(line.trim(), at["source"].as_str().unwrap().trim());
}
