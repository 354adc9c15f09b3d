//! The checks of tests/gpu, which need a GPU with PyTorch, JAX, CuPy, Triton and nvcc.
//!
//! `cargo test --release --test on_a_gpu -- --ignored --test-threads 1`

use std::process::Command;

fn passes(script: &str, arguments: &[&str]) {
    let script = format!("{}/tests/gpu/{script}", env!("CARGO_MANIFEST_DIR"));
    let status = Command::new(&script).arg(env!("CARGO_BIN_EXE_gpudiag")).args(arguments).status();
    assert!(status.is_ok_and(|status| status.success()), "{script} {arguments:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn one_run_places_each_fault() {
    passes("score", &["locate"]);
}

#[test]
#[ignore = "needs a GPU"]
fn each_cause_is_found() {
    passes("score", &["cause"]);
}

#[test]
#[ignore = "needs a GPU"]
fn each_reproducer_fails_in_the_same_way() {
    passes("score", &["repro"]);
}

#[test]
#[ignore = "needs a GPU"]
fn results_are_the_same_bit_for_bit() {
    let work = tempfile::tempdir().expect("a temporary folder");
    passes("measure", &[&work.path().to_string_lossy(), "harmless"]);
}
