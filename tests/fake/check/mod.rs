//! A machine for `gpudiag check`: the fake of fake.c under each library's name, and the fake NVML.

#[path = "../nvml/mod.rs"]
mod nvml;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const NAMES: [&str; 6] = [
    "libcuda.so.1",
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublas.so.11",
    "libcudnn.so.9",
    "libcudnn.so.8",
];

pub struct Machine(TempDir);

impl Machine {
    pub fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        let kernels = include_str!("../../../kernels/check.cu");
        fs::write(machine.path("kernels.h"), kernels.replace("extern \"C\" __global__", "static"))
            .unwrap();
        let status = Command::new("cc")
            .args(["-shared", "-fPIC", "-O1", "-Wall", "-I.", "-o", "fake.so"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fake/check/fake.c"))
            .current_dir(machine.0.path())
            .status()
            .expect("the tests need cc");
        assert!(status.success(), "the fake driver did not build");
        NAMES.iter().for_each(|name| machine.install(&machine.path(name)));
        nvml::build(machine.0.path());
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Puts the fake library at `path`.
    pub fn install(&self, path: &Path) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::hard_link(self.path("fake.so"), path).unwrap();
    }

    /// Empties the libraries whose names start so. Removing them would uncover any real ones.
    pub fn spoil(self, prefix: &str) -> Self {
        for name in NAMES.iter().chain(&["libnvidia-ml.so.1"]).filter(|n| n.starts_with(prefix)) {
            fs::remove_file(self.path(name)).unwrap();
            fs::write(self.path(name), "").unwrap();
        }
        self
    }

    pub fn with_nvml(self, settings: &[&str]) -> Self {
        nvml::set(self.0.path(), settings);
        self
    }

    /// Runs `gpudiag check`. A word such as `GPUS=2` is a setting of fake.c; others are arguments.
    pub fn text(&self, words: &str) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpudiag"));
        command.arg("check").env_clear();
        command.env("LD_LIBRARY_PATH", self.0.path()).env("PATH", self.0.path());
        command.env("HOME", self.path("home/someone"));
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some((name @ "CUDA_VISIBLE_DEVICES", value)) => command.env(name, value),
                Some((name, value)) => command.env(format!("FAKE_CHECK_{name}"), value),
                None => command.arg(word),
            };
        }
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    pub fn json(&self, words: &str) -> (i32, Value) {
        let (status, text) = self.text(&format!("{words} --format json"));
        (status, serde_json::from_str(&text).unwrap())
    }
}
