//! Finds the first thing that went wrong in a run, and gives the rules their view of it.

pub mod bad_scalar;
pub mod bad_value;
pub mod buffers;
pub mod calls;
pub mod command;
pub mod failed_call;
pub mod last_call;
pub mod library_call;
pub mod memory;
pub mod op;
pub mod origin;
mod outliers;
pub mod parameters;
mod replayed;
pub mod running;
pub mod view;

use std::cell::OnceCell;

use bad_value::BadValue;
use failed_call::Link;
use running::Running;
use view::View;

use crate::codes::{self, CudaError};
use crate::diagnosis::own_code::OwnCode;
use crate::evidence::dump::{self, Dump};
use crate::evidence::gap::Gap;
use crate::evidence::log::{DeviceAssert, Log};
use crate::evidence::replay::{Conclusion, Replays};
use crate::evidence::run::Run;
use crate::evidence::run::process::{Crash, Failure, Hang, Process};
use crate::evidence::run::work::Stream;
use crate::report::{Fault, Outcome, Report};

/// A run with its output read.
pub struct Reading<'a> {
    pub run: &'a Run,
    pub own: OwnCode,
    pub log: Log,
    /// What the output says by itself, and whether that is a sanitizer's report of a bad access.
    pub said: Report,
    pub is_sanitized: bool,
}

/// All that the rules may look at.
pub struct Case<'a> {
    pub run: &'a Run,
    pub log: &'a Log,
    /// What the output says by itself.
    pub said: &'a Report,
    /// That is a sanitizer's report of a bad access.
    is_sanitized: bool,
    /// The process in which it happened. An empty one if that is not known.
    pub view: View<'a>,
    pub what: What<'a>,
    /// As the report names it.
    pub error: Option<String>,
    pub ms: u64,
    /// The work that could be at fault.
    pub suspects: Vec<Running<'a>>,
    /// No other work can be.
    pub complete: bool,
    /// What singled the suspects out from others that could have been running.
    pub witness: Option<Witness>,
    /// What replays of the suspects showed.
    pub replayed: Option<Conclusion>,
    /// Several rules ask for it, and the search reads megabytes.
    bad_value: OnceCell<Option<BadValue>>,
}

pub enum What<'a> {
    /// A context died. The driver's code is not known if only a dump or the output says so.
    Fatal(Option<CudaError>),
    Hang(&'a Hang),
    Call(&'a Failure, Link),
    /// Only the output shows an error.
    Logged,
    Crash(&'a Crash),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    Assert,
    /// The assert names no kernel, but its file rules out the libraries' kernels.
    AssertsFile,
    Dump,
    /// The others pass when each is replayed alone.
    Replay,
}

static NO_PROCESS: std::sync::LazyLock<Process> = std::sync::LazyLock::new(Process::default);

impl<'a> Case<'a> {
    pub fn find(reading: &'a Reading<'_>) -> Option<Self> {
        let Reading { run, own, log, said, is_sanitized } = reading;
        let case = |process, what, error, ms| Self {
            run,
            log,
            said,
            is_sanitized: *is_sanitized,
            view: View { process, own },
            what,
            error,
            ms,
            suspects: Vec::new(),
            complete: true,
            witness: None,
            replayed: None,
            bad_value: OnceCell::new(),
        };
        let died = |process: &Process| {
            process.fatal.as_ref().map(|fatal| fatal.ms).or(process.ended_ms).unwrap_or(0)
        };
        if let Some(process) = run
            .processes
            .iter()
            .filter(|process| process.has_gpu_fault())
            .min_by_key(|process| died(process))
        {
            let dumped = || process.dump.as_ref()?.faults.first()?.exception.error.clone();
            let error =
                process.fatal.as_ref().map(|fatal| codes::driver(fatal.code).name).or_else(dumped);
            let code = process
                .fatal
                .as_ref()
                .map(|fatal| CudaError(fatal.code))
                .or_else(|| CudaError::named(error.as_deref()?));
            return Some(case(process, What::Fatal(code), error, died(process)).with_suspects());
        }
        let hung = run.processes.iter().filter_map(|process| {
            let hang = process.hang.as_ref()?;
            Some(case(process, What::Hang(hang), None, hang.noticed_ms).with_suspects())
        });
        // A collective that waits for a peer is a victim, so any other hang comes first.
        if let Some(hang) = hung.min_by_key(|case| (case.waits_for_peers(), case.ms))
            && !run.manifest.succeeded()
        {
            return Some(hang);
        }
        let logged = if said.outcome == Outcome::Fault { said.fault.as_ref() } else { None };
        let fatal = logged
            .and_then(|fault| fault.error.clone())
            .filter(|error| codes::poisons_context(error));
        // A debugger's exit status is its own, and it may end the program before any call fails.
        let was_caught = fatal.is_some() && command::debugger(run).is_some();
        // With no probe, the output is all that tells of a dead context in a program that carries on.
        let is_only_told = fatal.is_some() && run.manifest.on_windows;
        if !is_only_told && (run.manifest.succeeded() && !was_caught || run.manifest.exit.is_none())
        {
            return None;
        }
        let crashed = run
            .processes
            .iter()
            .filter_map(|process| Some((process, process.crash.as_ref()?)))
            .min_by_key(|(_, crash)| crash.call.ms);
        let speaker = || {
            let rank = logged.and_then(|fault| fault.rank);
            let mut fitting = run.processes.iter().filter(|process| {
                !process.forked_after_init && (rank.is_none() || process.rank == rank)
            });
            fitting.next().xor(fitting.next())
        };
        // The runtime knows that it was forked, and refuses without asking the driver.
        let forked = || {
            let refused = logged.is_some_and(|fault| {
                fault.error.as_deref() == Some("cudaErrorInitializationError")
            });
            run.processes.iter().find(|process| refused && process.forked_after_init)
        };
        let end = run.manifest.elapsed_ms;
        if let Some(error) = fatal {
            // The error got past the probe, but the breadcrumbs are still there.
            return Some(
                match (
                    speaker().filter(|process| {
                        process.devices.len() == 1 && !process.streams.is_empty() && !was_caught
                    }),
                    CudaError::named(&error),
                ) {
                    (Some(process), Some(code)) => {
                        case(process, What::Fatal(Some(code)), Some(error), end).with_suspects()
                    }
                    _ => case(&NO_PROCESS, What::Logged, Some(error), end),
                },
            );
        }
        match failed_call::find(run, own, log, logged.is_some_and(|fault| fault.error.is_some())) {
            failed_call::Found::Failure(process, failure, link) => Some(case(
                process,
                What::Call(failure, link),
                Some(view::status(failure).name),
                failure.call.ms,
            )),
            failed_call::Found::Nothing if logged.is_some() => {
                let process = crashed
                    .map(|(process, _)| process)
                    .or_else(forked)
                    .or_else(speaker)
                    .unwrap_or(&NO_PROCESS);
                Some(case(process, What::Logged, logged.and_then(|fault| fault.error.clone()), end))
            }
            _ => crashed
                .map(|(process, crash)| case(process, What::Crash(crash), None, crash.call.ms)),
        }
    }

    fn with_suspects(mut self) -> Self {
        let process = self.view.process;
        let contexts = process.fatal.as_ref().map(|fatal| &fatal.contexts);
        let involved =
            |stream: &&Stream| contexts.is_none_or(|contexts| contexts.contains(&stream.context));
        self.complete = process.unrecorded.is_empty()
            && !process.abandoned
            && !process.gaps.iter().any(Gap::hides_work)
            // cuda-gdb lets the GPU run on past a fault, and the breadcrumbs with it.
            && command::debugger(self.run).is_none_or(|(tool, _)| tool != "cuda-gdb")
            && (process.fatal.is_some() || !process.lost_records);
        for stream in process.streams.iter().filter(involved) {
            let (running, complete) = running::on_stream(stream);
            self.suspects.extend(running);
            self.complete &= complete;
        }
        match self.what {
            What::Hang(hang) => self.narrow_hang(hang),
            _ => {
                let code = self.code();
                self.suspects.retain(|suspect| running::can_cause(suspect.work, code));
                self.hear_witnesses();
                self.replayed = self.replays().map(Replays::conclusion);
                self.narrow_by_replays();
            }
        }
        self.suspects.sort_by_key(|suspect| suspect.work.call.tick);
        self
    }

    /// Streams that only wait for others are stuck too, but have nothing running.
    fn narrow_hang(&mut self, hang: &Hang) {
        let real: Vec<_> = self
            .suspects
            .iter()
            .copied()
            .filter(|suspect| running::can_cause(suspect.work, None))
            .collect();
        let certain: Vec<_> = real
            .iter()
            .copied()
            .filter(|suspect| hang.streams.contains(&suspect.stream.id))
            .collect();
        if let Some(best) = [certain, real].into_iter().find(|suspects| !suspects.is_empty()) {
            self.suspects = best;
        }
    }

    fn hear_witnesses(&mut self) {
        let view = self.view;
        let parts: Vec<Running<'a>> =
            self.suspects.iter().flat_map(|suspect| suspect.parts(view)).collect();
        // Work that the breadcrumbs rule out. If a witness names it, they cannot be trusted.
        let mut queued = view.process.streams.iter().flat_map(|stream| {
            stream.unfinished.iter().map(move |work| Running { stream, work, node: None })
        });
        let (dumped, assert) = (view.process.dump.as_ref().and_then(Dump::culprit), self.assert());
        let Some(witness) = dumped.map(|_| Witness::Dump).or(assert.map(|_| Witness::Assert))
        else {
            return;
        };
        let names = |part: &Running<'a>| match dumped {
            Some(fault) => running::is_launch_of(view, part.inner(), fault),
            None => {
                assert.is_some_and(|assert| running::is_function_of(view, part.inner(), assert))
            }
        };
        let named: Vec<_> = parts.iter().copied().filter(names).collect();
        // A launch whose kernel is unknown, such as a graph that was not recorded, may be it too.
        let nameless = parts.iter().any(|part| {
            running::can_cause(part.inner(), Some(CudaError::ASSERT))
                && view.kernel(part.inner()).is_none_or(|kernel| kernel.name.is_empty())
        });
        if !named.is_empty() && !nameless {
            self.suspects = named;
            self.witness = Some(witness);
        } else if named.is_empty() && !nameless {
            let contradicting = queued.find(names);
            self.complete &= witness == Witness::Assert || contradicting.is_some();
            self.suspects.extend(contradicting);
            if witness == Witness::Assert
                && assert.is_some_and(|one| one.file.contains("aten/src/ATen/"))
            {
                self.clear_the_libraries();
            }
        }
    }

    fn clear_the_libraries(&mut self) {
        let mut rest = self.suspects.clone();
        rest.retain(|suspect| !suspect.work.call.in_library);
        if (1..self.suspects.len()).contains(&rest.len()) {
            (self.suspects, self.witness) = (rest, Some(Witness::AssertsFile));
        }
    }

    /// The driver's code for the fatal error.
    pub fn code(&self) -> Option<CudaError> {
        match self.what {
            What::Fatal(code) => code,
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&'a Failure> {
        match self.what {
            What::Call(failure, _) => Some(failure),
            _ => None,
        }
    }

    /// The driver still answered after the call that failed, so no kernel had faulted.
    pub fn gpu_was_healthy(&self) -> bool {
        self.failure().is_some_and(|failure| failure.free_memory.is_some())
    }

    /// The error's name, or its category for one of cuDNN's sub-codes.
    pub fn family(&self) -> &str {
        codes::family(self.error.as_deref().unwrap_or_default())
    }

    /// The fault that the output shows, unless it is another rank's.
    pub fn printed(&self) -> Option<&Fault> {
        let is_ours = |said: &&Fault| said.rank.is_none() || said.rank == self.view.process.rank;
        self.said.fault.as_ref().filter(is_ours)
    }

    /// What compute-sanitizer saw of this fault. It then ends the context with an error of its own.
    pub fn sanitized(&self) -> Option<&Fault> {
        if self.is_sanitized && self.code().is_some() { self.printed() } else { None }
    }

    pub fn dumped(&self) -> Option<&'a dump::Fault> {
        self.view.process.dump.as_ref().or_else(|| self.replays_dump()).and_then(Dump::culprit)
    }

    /// Whether the error is one that a failed assert comes out as.
    fn may_be_assert(&self) -> bool {
        self.code().is_some_and(|code| {
            matches!(code, CudaError::ASSERT | CudaError::LAUNCH_FAILED)
                || Some(code) == CudaError::named("cudaErrorIllegalInstruction")
        })
    }

    /// The first assert in the output that can be this process's.
    pub fn assert(&self) -> Option<&'a DeviceAssert> {
        let rank = self.view.process.rank;
        let mut asserts = self
            .log
            .asserts
            .iter()
            .filter(|assert| assert.rank.is_none() || rank.is_none() || assert.rank == rank);
        let first = asserts.next().filter(|_| self.may_be_assert())?;
        // Unlabelled lines from several faulting processes cannot be told apart.
        let rivals =
            self.run.processes.iter().filter(|process| process.has_gpu_fault()).count() > 1;
        (!rivals || first.rank.is_some() || asserts.all(|other| other.function == first.function))
            .then_some(first)
    }

    /// Every kernel, copy and fill among the suspects, with graphs opened up.
    pub fn parts(&self) -> Vec<Running<'a>> {
        self.suspects.iter().flat_map(|suspect| suspect.parts(self.view)).collect()
    }

    /// The one piece of work that is at fault, if that is settled.
    pub fn only(&self) -> Option<Running<'a>> {
        match self.suspects[..] {
            // A graph with one kernel in it leaves no doubt about the node.
            [only] if self.complete => Some(only.sole_part(self.view)),
            _ => None,
        }
    }

    /// Whether the error is one that a wild pointer gives.
    pub fn is_wild_access(&self) -> bool {
        self.code().is_some_and(CudaError::is_bad_address)
    }

    /// The work that made a wild access, if that is settled.
    pub fn wild_access(&self) -> Option<Running<'a>> {
        if self.is_wild_access() { self.only() } else { None }
    }

    /// What failed, for a sentence.
    pub fn subject(&self) -> String {
        match (self.failure(), self.only()) {
            (Some(failure), _) => failure.call.api.to_string(),
            (_, Some(only)) => self.view.name(only.inner()),
            _ => "a kernel".into(),
        }
    }

    pub fn waits_for_peers(&self) -> bool {
        let is_collective = |suspect: &Running<'_>| {
            self.view.kernel(suspect.inner()).is_some_and(|kernel| kernel.name.contains("nccl"))
        };
        !self.suspects.is_empty() && self.suspects.iter().all(is_collective)
    }
}
