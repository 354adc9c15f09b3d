//! Gathers evidence from the machine and from running programs.

pub mod check;
pub mod child;
pub mod environment;
pub mod nvml;
