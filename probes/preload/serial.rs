//! The sync modes: taking turns, and waiting for work to finish.
//!
//! A kernel may be waiting for work that the program has yet to submit, so every wait is bounded.

use rustc_hash::FxHashSet;

use super::driver::{Driver, NOT_READY, Status};
use super::fence;
use super::recorder::Recorder;
use crate::wire::{self, GAVE_UP, event::Key};

/// Microseconds.
const WAIT: u64 = 2_000_000;
/// For a kernel that has outlasted `WAIT` before.
const SHORT_WAIT: u64 = 5_000;

#[derive(Default)]
pub struct Serial {
    /// When the thread that has the turn took it.
    taken: Option<u64>,
    last_thread: u32,
    waiting: u32,
    slow_kernels: FxHashSet<Key>,
}

/// While it lives, other threads hold back their work.
pub struct Turn<'a>(&'a Recorder, u64);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let serial = &mut self.0.lock().serial;
        serial.taken = serial.taken.filter(|&taken| taken != self.1);
    }
}

/// Takes the turn, from its holder if that has had it for too long.
pub fn take_turn(recorder: &Recorder, thread: u32) -> Turn<'_> {
    let start = wire::now();
    recorder.lock().serial.waiting += 1;
    loop {
        let mut state = recorder.lock();
        let now = wire::now();
        let overdue = state.serial.taken.is_some_and(|taken| now - taken > WAIT + WAIT / 4);
        let should_defer =
            state.serial.last_thread == thread && state.serial.waiting > 1 && now - start < 200;
        if overdue || state.serial.taken.is_none() && !should_defer {
            if overdue {
                state.log.gap(GAVE_UP);
            }
            state.serial.waiting -= 1;
            (state.serial.taken, state.serial.last_thread) = (Some(now), thread);
            return Turn(recorder, now);
        }
        drop(state);
        pause(now - start);
    }
}

fn pause(waited: u64) {
    match waited {
        0..5_000 => std::thread::yield_now(),
        _ => std::thread::sleep(std::time::Duration::from_micros(100)),
    }
}

/// Waits for the work of some of a context's streams, and says whether that finished.
pub fn wait(
    recorder: &Recorder,
    driver: &Driver,
    wanted: impl Fn(u64) -> bool,
    context: u32,
    kernel: Key,
) -> Status<bool> {
    let (events, generation, patience) = {
        let state = recorder.lock();
        let events = fence::open_events(&state.streams, context)
            .into_iter()
            .filter(|&(_, id, _)| wanted(id));
        let events: Vec<_> = events
            .map(|(tick, id, event)| (tick, id, event, state.streams.by_id[&id].stalled))
            .collect();
        let patience = if state.serial.slow_kernels.contains(&kernel) { SHORT_WAIT } else { WAIT };
        (events, state.streams.generation, patience)
    };
    let (start, mut finished) = (wire::now(), true);
    for (tick, id, event, stalled) in events {
        loop {
            let passes = recorder.teardowns.enter().zip(recorder.captures.enter());
            if passes.is_none() || recorder.lock().streams.generation != generation {
                return Ok(false);
            }
            let status = driver.query_event(event);
            drop(passes);
            let waited = wire::now() - start;
            match status {
                Ok(()) => recorder.finished(id, tick),
                Err(NOT_READY) if stalled => {}
                Err(NOT_READY) if waited > patience => give_up(recorder, id, kernel),
                Err(NOT_READY) => {
                    if waited > 1000 {
                        pause(waited);
                    }
                    continue;
                }
                Err(code) => return Err(code),
            }
            finished &= status.is_ok();
            break;
        }
    }
    Ok(finished)
}

fn give_up(recorder: &Recorder, stream: u64, kernel: Key) {
    let state = &mut *recorder.lock();
    state.log.gap(GAVE_UP);
    if state.serial.slow_kernels.len() < 4096 {
        state.serial.slow_kernels.insert(kernel);
    }
    if let Some(stream) = state.streams.by_id.get_mut(&stream) {
        stream.stalled = true;
    }
}
