//! `gpudiag run` and `gpudiag report`, end to end on the fake driver.

#![cfg(has_probe)]

#[path = "../support/mod.rs"]
mod support;

mod damage;
mod dumps;
mod folders;
mod hangs;
mod harness;
mod kills;
mod lifetime;
mod mounts;
mod mutation;
mod repeat;
mod secrets;
mod signals;
mod starting;
mod streams;
mod terminal;
mod unwatched;
