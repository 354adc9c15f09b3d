//! Builds this package's own library a second time, as the probe that the binary carries.

use std::{env, path::PathBuf, process::Command};

fn main() {
    for path in ["build.rs", "probes", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::rustc-check-cfg=cfg(has_probe)");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let supported = variable("CARGO_CFG_TARGET_OS") == "linux"
        && variable("CARGO_CFG_TARGET_ARCH") == "x86_64"
        && variable("CARGO_CFG_TARGET_ENV") == "gnu";
    if !supported {
        return;
    }
    println!("cargo::rustc-cfg=has_probe");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return;
    }

    let target = variable("TARGET");
    let folder = PathBuf::from(variable("OUT_DIR")).join("probe");
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--lib", "--crate-type", "cdylib", "--profile", "probe"])
        .args(["--no-default-features", "--features", "probe", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("CARGO_FEATURE_CLI")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    // Sanitizer and coverage flags would tie the probe to a runtime that its host lacks.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    if flags.contains("sanitizer") || flags.contains("instrument-coverage") {
        cargo.env_remove("CARGO_ENCODED_RUSTFLAGS").env_remove("RUSTFLAGS");
    }
    let status = cargo.status().expect("cargo could not be started to build the probe");
    assert!(status.success(), "the probe did not build: see the errors above");
    let library = folder.join(target).join("probe/libgpudiag.so");
    println!("cargo::rustc-env=GPUDIAG_PROBE_FILE={}", library.display());
}
