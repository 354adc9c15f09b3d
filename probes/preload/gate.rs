//! Keeps the probe's own driver calls apart from calls of the program's that they would upset.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::wire;

/// How long the program waits for the probe to step out, in microseconds.
const PATIENCE: u64 = 500_000;

/// Nobody waits to get in: while it is closed, the probe does without.
#[derive(Default)]
pub struct Gate {
    inside: AtomicU32,
    closed: AtomicU32,
}

pub struct Pass<'a>(&'a Gate);

impl Gate {
    #[inline]
    pub fn enter(&self) -> Option<Pass<'_>> {
        self.inside.fetch_add(1, SeqCst);
        let pass = Pass(self);
        (self.closed.load(SeqCst) == 0).then_some(pass)
    }

    pub fn close(&self) {
        self.closed.fetch_add(1, SeqCst);
        let deadline = wire::now() + PATIENCE;
        while self.inside.load(SeqCst) > 0 && wire::now() < deadline {
            std::thread::yield_now();
        }
    }

    pub fn open(&self) {
        let _ = self.closed.fetch_update(SeqCst, SeqCst, |closed| closed.checked_sub(1));
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
    }
}
