//! Keeps the probe's own calls apart from calls of the program's that they would upset.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::wire;

/// How long the program waits for the probe to step out, in microseconds.
const PATIENCE: u64 = 500_000;

/// While it is closed, the probe does without. Every launch writes to it, so it has a cache line
/// to itself.
#[repr(align(128))]
pub struct Gate {
    inside: AtomicU32,
    closed: AtomicU32,
}

pub struct Pass<'a>(&'a Gate);

impl Gate {
    pub const fn new() -> Self {
        Self { inside: AtomicU32::new(0), closed: AtomicU32::new(0) }
    }

    pub fn is_open(&self) -> bool {
        self.closed.load(SeqCst) == 0
    }

    #[inline]
    pub fn enter(&self) -> Option<Pass<'_>> {
        self.inside.fetch_add(1, SeqCst);
        let pass = Pass(self);
        self.is_open().then_some(pass)
    }

    /// For work that cannot be done without. It goes ahead anyway after a while.
    pub fn enter_when_open(&self) -> Option<Pass<'_>> {
        let mut deadline = None;
        loop {
            let pass = self.enter();
            if pass.is_some()
                || wire::now() > *deadline.get_or_insert_with(|| wire::now() + PATIENCE)
            {
                return pass;
            }
            std::thread::yield_now();
        }
    }

    /// In a forked child, where the other threads are gone.
    pub fn reset(&self) {
        self.inside.store(0, SeqCst);
        self.closed.store(0, SeqCst);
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
