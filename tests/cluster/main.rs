//! Jobs of many ranks, and notebooks, end to end on the fake driver.
//!
//! The tests that need a real launcher or Jupyter are ignored. `.ci/launchers` installs those and
//! runs them.

#![cfg(has_probe)]

#[allow(dead_code, reason = "the supervisor's tests use the rest")]
#[path = "../supervisor/harness.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod hangs;
mod job;
mod jobs;
mod launchers;
mod merging;
mod notebook;
