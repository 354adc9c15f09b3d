//! Comparing copies of a library, and interpreters.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::harness::{build, run_of};
use crate::support::run::Run;
use crate::support::{Driver, cc};

/// The folder of a library whose one function gives this number.
fn library(number: u32) -> PathBuf {
    let source = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/bisect/library.c");
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libcudnn.so.9", &format!("-DNUMBER={number}")];
    cc("libcudnn.so.9", &[source], &flags).parent().unwrap().to_owned()
}

fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let folders: Vec<String> =
        numbers.into_iter().map(|number| library(number).display().to_string()).collect();
    format!("cudnn={}", folders.join(","))
}

/// It faults with copies from 5 up, and first runs with the ninth.
fn first_run(search_path: &str) -> Run {
    let own = library(9);
    let flags = [
        &format!("-Wl,{search_path},-rpath,{}", own.display()),
        &format!("{}/libcudnn.so.9", own.display()),
    ];
    let text = "int number(void); SCENE { LAUNCH(gpu.fault, NULL, &(int){number() >= 5 ? 700 : 0}); return finish(); }";
    run_of(build(text, &flags.map(String::as_str)), &[])
}

#[test]
fn the_first_bad_copy_is_found() {
    let mut run = first_run("--enable-new-dtags");
    run.bisect(&["--library", &list(1..=9)], 0);
    run.assert_cause("library-mismatch", "inferred");
    run.assert_says(
        "/findings/0/summary",
        &format!("the first bad version is cudnn from {};", library(5).display()),
    );
    run.assert_says("/workaround/change", &library(1).display().to_string());
}

#[test]
fn the_bad_copy_may_come_first_and_the_programs_own_path_may_win() {
    let mut run = first_run("--disable-new-dtags");
    run.bisect(&["--library", &list([7, 2])], 0);
    run.assert_says("/trials/0/detail", "loaded instead");
    run.assert_says(
        "/findings/0/summary",
        &format!("it fails with cudnn from {}, preloaded", library(7).display()),
    );
    run.assert_says("/workaround/change", "LD_PRELOAD=");
}

#[test]
fn copies_that_all_fail_are_not_blamed() {
    let mut run = first_run("--enable-new-dtags");
    run.bisect(&["--library", &list(6..=8)], 1);
    run.assert_says("/notes/0", "fails with every version");
    assert!(
        run.bisect(&["--library", "cudnn=/,/tmp"], 2).stderr.contains("holds no libcudnn.so"),
        "{run}"
    );
}

#[test]
fn a_copy_that_never_loads_decides_nothing() {
    let mut run =
        crate::harness::first_run("LAUNCH(gpu.fault, NULL, &(int){700}); return finish();");
    run.bisect(&["--library", &list([1, 9])], 1);
    assert_eq!(run.results()[..2], ["inconclusive"; 2]);
}

#[test]
fn interpreters_are_compared() {
    let script = "import os, ctypes, fake_cuda
gpu = fake_cuda.Gpu()
gpu.launch('fault', ctypes.c_int(0 if os.environ.get('EDITION', 'c') < 'b' else 700))
gpu.synchronize()";
    let job = Driver::current().gpudiag(&[], "python3", &["job.py"]);
    fs::write(job.scratch().join("job.py"), script).unwrap();
    let pythons = ["a", "b", "c"].map(|edition| {
        let path = job.scratch().join(format!("python-{edition}"));
        fs::write(&path, format!("#!/bin/sh\nEDITION={edition} exec python3 \"$@\"\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.display().to_string()
    });
    let mut run = job.finish();
    run.bisect(&["--pythons", &pythons.join(",")], 0);
    run.assert_says("/findings/0/summary", &format!("the first bad version is {};", pythons[1]));
}
