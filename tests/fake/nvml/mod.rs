//! Builds the fake NVML. Its settings are listed at the top of nvml.c.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

const SETTINGS: &str = "nvml-settings";

/// Builds `folder/libnvidia-ml.so.1`. Put `folder` on `LD_LIBRARY_PATH` to use it.
pub fn build(folder: &Path) -> PathBuf {
    let library = folder.join("libnvidia-ml.so.1");
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Wextra"])
        .arg(format!("-DSETTINGS_FILE={:?}", folder.join(SETTINGS)))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fake/nvml/nvml.c"))
        .arg("-o")
        .arg(&library)
        .status()
        .expect("the tests need cc");
    assert!(status.success(), "the fake NVML did not build");
    library
}

/// Changes settings such as `XIDS=79`, also for processes that have the library loaded.
pub fn set(folder: &Path, settings: &[&str]) {
    let lines: String = settings.iter().map(|setting| format!("FAKE_NVML_{setting}\n")).collect();
    let file = OpenOptions::new().create(true).append(true).open(folder.join(SETTINGS));
    file.and_then(|mut file| file.write_all(lines.as_bytes())).unwrap();
}
