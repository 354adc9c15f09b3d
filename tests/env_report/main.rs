//! `gpudiag env-report` on made-up install trees, and on NVIDIA's real wheels.
#![cfg(all(feature = "cli", target_os = "linux", target_arch = "x86_64"))]

mod driver;
mod files;
mod libraries;
mod loader;
#[path = "../fake/nvml/mod.rs"]
mod nvml;
mod output;
#[path = "../support/mod.rs"]
mod support;
mod tree;
mod wheels;
mod workstation;
