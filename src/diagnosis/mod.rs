//! Turns evidence into a report. Nothing here touches the machine.

pub mod check;
pub mod cluster;
pub mod dump;
pub mod environment;
pub mod gpu;
pub mod log;
pub mod names;
pub mod own_code;
pub mod run;
#[cfg(has_probe)]
#[cfg(has_probe)]
pub mod trial;
