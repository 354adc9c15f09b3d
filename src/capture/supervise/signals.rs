//! Passes signals on, so that the command gets each exactly once.

use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU,
    SIGXFSZ,
};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

use super::keeper::Keeper;
use super::relay::Terminal;

pub const FORWARDED: [i32; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

pub struct Caught(Option<SignalsInfo<WithOrigin>>);

pub struct Forwarder {
    /// None once the command has been reaped, after which its number may be somebody else's.
    child: Arc<Mutex<Option<Pid>>>,
    asked_to_stop: Arc<AtomicBool>,
}

impl Caught {
    /// A signal that was ignored at the start (`nohup`) stays so, for the command inherits that.
    pub fn start() -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let is_ignored = |signal: i32| ignored.unwrap_or(0) >> (signal - 1) & 1 != 0;
        // With SIGCHLD ignored there would be no exit status to read.
        let own = [SIGWINCH, SIGXFSZ]
            .into_iter()
            .chain(FORWARDED)
            .filter(|&signal| !is_ignored(signal))
            .chain([SIGCHLD]);
        Self(SignalsInfo::new(own).ok())
    }

    pub fn forward_to(
        self,
        child: &Child,
        keeper: Option<Arc<Keeper>>,
        terminals: Vec<Arc<Terminal>>,
    ) -> Forwarder {
        let forwarder = Forwarder {
            child: Arc::new(Mutex::new(Some(Pid::from_child(child)))),
            asked_to_stop: Arc::default(),
        };
        let (child, asked_to_stop) = (forwarder.child.clone(), forwarder.asked_to_stop.clone());
        let Some(mut caught) = self.0 else { return forwarder };
        std::thread::spawn(move || {
            let mut witnessed = Vec::new();
            let pid = || child.lock().unwrap_or_else(PoisonError::into_inner);
            for origin in caught.forever() {
                let pass_on = match origin.signal {
                    SIGCHLD | SIGXFSZ => false,
                    // The command may have asked for the size before its own terminal knew it.
                    SIGWINCH => {
                        terminals.iter().for_each(|terminal| terminal.resize());
                        !terminals.is_empty()
                    }
                    signal => {
                        asked_to_stop.store(true, Ordering::Relaxed);
                        let to_all = keeper
                            .as_ref()
                            .is_some_and(|keeper| keeper.witnessed(signal, &mut witnessed));
                        let typed =
                            origin.cause == Cause::Kernel && matches!(signal, SIGINT | SIGQUIT);
                        // A command that has left the group, as `timeout` does, got nothing.
                        let in_group = pid().is_some_and(|pid| {
                            rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp())
                        });
                        !((to_all || typed) && in_group)
                    }
                };
                if let (true, Some(pid), Some(signal)) =
                    (pass_on, *pid(), Signal::from_named_raw(origin.signal))
                {
                    let _ = rustix::process::kill_process(pid, signal);
                }
            }
        });
        forwarder
    }
}

impl Forwarder {
    /// Tries to reap the command while no signal is on its way to it.
    pub fn reap<T>(&self, attempt: impl FnOnce() -> Option<T>) -> Option<T> {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        attempt().inspect(|_| *child = None)
    }

    /// Whether a signal has come since the last call. SIGKILL may be next.
    pub fn was_asked_to_stop(&self) -> bool {
        self.asked_to_stop.swap(false, Ordering::Relaxed)
    }
}

/// Ends gpudiag as the command ended, since shells tell death by a signal from any exit status.
pub fn die_of(signal: i32) {
    let _ =
        rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}
