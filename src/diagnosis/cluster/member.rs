//! What became of one rank.

use super::testimony::Testimony;
use crate::codes;
use crate::diagnosis::own_code::OwnCode;
use crate::diagnosis::run::running::{self, Running};
use crate::diagnosis::run::view::{self, View};
use crate::evidence::calls::Device;
use crate::evidence::run::manifest::{Exit, signal_name};
use crate::evidence::run::process::Process;
use crate::evidence::run::work::Work;
use crate::evidence::run::{Run, collectives};
use crate::report::{Cause, Grade, Outcome, Report, Site};

const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;
/// SIGHUP, SIGINT, SIGPIPE and SIGTERM, with which launchers and people stop a job.
const STOPPING: [i32; 4] = [1, 2, 13, 15];
/// A healthy rank is often in a collective, but seldom in one for this long.
pub const LONG_WAIT_MS: u64 = 10_000;

pub struct Member {
    pub rank: u32,
    pub device: Option<Device>,
    pub fate: Fate,
    /// Its fate in words that follow its name.
    pub story: String,
    /// When it failed or ended, by the clock of its own run.
    pub ms: u64,
    /// From its last GPU work to its end.
    pub idle_ms: u64,
    pub launches: u64,
    /// How many it launched. None if records were lost.
    pub collectives: Option<u64>,
    pub wait: Option<Wait>,
    pub last_work: Option<Site>,
    /// The launcher says that its end came first.
    pub named: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Own(Trouble),
    LostPeer,
    /// It is known to have waited for its peers.
    Waited,
    /// It ended, or was ended, with nothing to say for itself.
    Stopped,
    Succeeded,
    Unrecorded,
}

/// Each is less likely than the one before to be where a job's failure began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Fault,
    /// An exception or a crash on the host.
    Error,
    Killed,
    /// A fault in NCCL, which is also how a peer's failure can show.
    FaultInCollective,
    /// A failing status with no reason given.
    Unexplained,
}

/// The collective that a rank seems to be in.
pub struct Wait {
    pub kind: String,
    /// Which of its collectives it is, from 1.
    pub number: Option<u64>,
    pub site: Site,
    pub for_ms: u64,
    /// Otherwise it may have finished, with no later work to show that.
    pub proven: bool,
}

/// One rank's share of a run.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub run: &'a Run,
    pub rank: u32,
    pub process: Option<&'a Process>,
    /// The run holds no other rank.
    pub alone: bool,
}

impl Member {
    pub fn of(subject: Subject<'_>, testimony: &Testimony, report: &Report) -> Self {
        let own = OwnCode::with_packages(&subject.run.manifest.settings.own);
        let view = subject.process.map(|process| View { process, own: &own });
        let timed_out = testimony.echo == Some(Cause::Hang);
        let ended_well = testimony.exit == Some(Exit::Code(0));
        let wait =
            view.filter(|_| !ended_well).and_then(|view| wait(view, subject.end(), timed_out));
        let is_blamed = report.outcome == Outcome::Fault
            && (subject.alone
                || report.fault.as_ref().is_some_and(|fault| fault.rank == Some(subject.rank)));
        let blame = Some(report).filter(|_| is_blamed);
        let (fate, story) = view
            .and_then(|view| gpu_trouble(view, blame, ended_well))
            .or_else(|| own_trouble(subject, testimony, blame, &own))
            .map(|(trouble, story)| (Fate::Own(trouble), story))
            .unwrap_or_else(|| bystander(subject, testimony, wait.as_ref()));
        let work = subject.process.into_iter().flat_map(Process::all_work);
        let last =
            work.filter(|work| running::can_cause(work, None)).max_by_key(|work| work.call.tick);
        let last_work = view.zip(last).map(|(view, work)| view.work_site(work, None));
        Self {
            rank: subject.rank,
            device: subject.device(blame),
            fate,
            story,
            ms: subject.ms(),
            idle_ms: subject.end().saturating_sub(last.map_or(0, |work| work.call.ms)),
            launches: subject.process.map_or(0, |process| process.launches),
            collectives: match subject.process {
                Some(process) => is_counted(process).then_some(process.collectives.launched),
                None => subject.run.damage.is_empty().then_some(0),
            },
            wait,
            last_work,
            named: testimony.named,
        }
    }

    pub fn bus_id(&self) -> Option<String> {
        self.device.as_ref().map(|device| device.bus_id.clone()).filter(|id| !id.is_empty())
    }
}

impl Subject<'_> {
    fn end(self) -> u64 {
        self.process.and_then(|process| process.ended_ms).unwrap_or(self.run.manifest.elapsed_ms)
    }

    fn has_ended(self) -> bool {
        self.run.manifest.exit.is_some()
            || self.process.is_some_and(|process| process.ended_ms.is_some())
    }

    pub fn ms(self) -> u64 {
        let failed = self.process.and_then(|process| {
            let fatal = process.fatal.as_ref().map(|fatal| fatal.ms);
            let crash = process.crash.as_ref().map(|crash| crash.call.ms);
            fatal.or(process.hang.as_ref().map(|hang| hang.since_ms)).or(crash)
        });
        failed.unwrap_or(self.end())
    }

    /// The GPU that failed, or else the one that it worked on. A stray context on GPU 0 is common.
    pub fn device(self, blame: Option<&Report>) -> Option<Device> {
        let process = self.process?;
        let blamed = blame.and_then(|report| report.fault.as_ref()?.site.device);
        let dead = process.fatal.iter().flat_map(|fatal| &fatal.contexts);
        let busy = process.streams.iter().map(|stream| &stream.context);
        let all = || process.devices.values();
        let device = all().find(|device| Some(device.ordinal) == blamed);
        let device =
            device.or_else(|| dead.chain(busy).find_map(|context| process.devices.get(context)));
        let local = process.variables.get("LOCAL_RANK").and_then(|rank| rank.parse().ok());
        let only = all().next().filter(|first| all().all(|other| other.ordinal == first.ordinal));
        device.or(only).or_else(|| all().find(|device| Some(device.ordinal) == local)).cloned()
    }
}

fn is_counted(process: &Process) -> bool {
    !process.lost_records && !process.abandoned
}

fn running_work(process: &Process) -> impl Iterator<Item = Running<'_>> {
    let running = process.streams.iter().flat_map(|stream| running::on_stream(stream).0);
    running.filter(|running| running::can_cause(running.work, None))
}

fn kind<'a>(view: View<'a>, work: &Work) -> Option<&'a str> {
    collectives::kind(&view.kernel(work)?.name)
}

/// Its kind if it is a collective, or a graph that holds one.
fn kind_within<'a>(view: View<'a>, running: Running<'a>) -> Option<&'a str> {
    running.parts(view).iter().find_map(|part| kind(view, part.inner()))
}

fn wait(view: View<'_>, end: u64, timed_out: bool) -> Option<Wait> {
    let process = view.process;
    let open =
        running_work(process).filter_map(|running| Some((running, kind_within(view, running)?)));
    let shown = |running: &Running<'_>| running::is_shown_unfinished(running.stream, running.work);
    let stuck = |running: &Running<'_>| {
        shown(running)
            || process.hang.as_ref().is_some_and(|hang| hang.streams.contains(&running.stream.id))
    };
    // The last collective of a stream that has since been idle only looks unfinished.
    let open = open.max_by_key(|(running, _)| (stuck(running), running.work.call.tick));
    let (work, kind) = match open {
        Some((running, kind)) => (running.work, kind),
        // Aborting a communicator makes its kernels return.
        None => {
            let last = process.collectives.last.as_ref().filter(|_| timed_out)?;
            (last, kind(view, last)?)
        }
    };
    let for_ms = end.saturating_sub(work.call.ms);
    let hung = timed_out || process.hang.is_some();
    (hung || for_ms >= LONG_WAIT_MS).then(|| Wait {
        kind: kind.to_owned(),
        number: process.collectives.number_of(work).filter(|_| is_counted(process)),
        site: view.work_site(work, None),
        for_ms,
        proven: hung || open.is_some_and(|(running, _)| shown(&running)),
    })
}

fn gpu_trouble(
    view: View<'_>,
    blame: Option<&Report>,
    ended_well: bool,
) -> Option<(Trouble, String)> {
    let process = view.process;
    let (collective, other): (Vec<_>, Vec<_>) =
        running_work(process).partition(|running| kind_within(view, *running).is_some());
    if process.has_gpu_fault() {
        let error = process.fatal.as_ref().map(|fatal| codes::driver(fatal.code).name);
        let error =
            error.or_else(|| blame?.fault.as_ref()?.error.clone()).unwrap_or("a GPU fault".into());
        let in_nccl = other.is_empty()
            && !collective.is_empty()
            && collective.iter().all(|running| kind(view, running.work).is_some());
        return Some(match in_nccl {
            true => (Trouble::FaultInCollective, format!("failed with {error} in a collective")),
            false => (Trouble::Fault, format!("failed with {error}")),
        });
    }
    let is_stuck =
        |running: &Running<'_>| running::is_shown_unfinished(running.stream, running.work);
    let hung = process.hang.is_some()
        && !ended_well
        && (collective.is_empty() || other.iter().any(is_stuck));
    hung.then(|| (Trouble::Fault, "hung in GPU work that is no collective".into()))
}

fn own_trouble(
    subject: Subject<'_>,
    testimony: &Testimony,
    blame: Option<&Report>,
    own: &OwnCode,
) -> Option<(Trouble, String)> {
    if testimony.exit == Some(Exit::Code(0)) {
        return None;
    }
    let is_echo = |report: &&Report| {
        let lead = report.findings.first().filter(|lead| lead.grade != Grade::Suspected);
        lead.is_some_and(|lead| matches!(lead.cause, Cause::PeerFailure | Cause::Hang))
    };
    let blamed = blame.filter(|report| testimony.echo.is_none() && !is_echo(report));
    let blamed = blamed.and_then(|report| report.fault.as_ref()?.error.clone());
    // A rank that is still running has outlived whatever it printed.
    let has_ended = subject.has_ended();
    if let Some(error) = blamed.or(testimony.error.clone().filter(|_| has_ended)) {
        let trouble =
            if error.starts_with("nccl") { Trouble::FaultInCollective } else { Trouble::Fault };
        return Some((trouble, format!("failed with {}", view::clip(&error, 120))));
    }
    let was_stopped =
        matches!(testimony.exit, Some(Exit::Signal(signal)) if STOPPING.contains(&signal));
    if let Some(exception) = testimony.exception.as_ref().filter(|_| has_ended) {
        let place = own.location(&exception.stack).map(|frame| format!(" at {}", frame.place()));
        // One that had to be stopped may have got over it.
        let trouble = if was_stopped { Trouble::Unexplained } else { Trouble::Error };
        return Some((
            trouble,
            format!("raised {}{}", view::clip(&exception.text, 120), place.unwrap_or_default()),
        ));
    }
    let hung = subject.process.is_some_and(|process| process.hang.is_some());
    let crash = subject.process.and_then(|process| process.crash.as_ref());
    match (crash.map(|crash| Exit::Signal(crash.signal)).or(testimony.exit), testimony.echo) {
        (_, Some(_)) => None,
        _ if hung || was_stopped || subject.run.manifest.killed_for_hang => None,
        (Some(Exit::Signal(SIGKILL)), _) => Some((Trouble::Killed, "died of SIGKILL".into())),
        // A shell passes a signal on as a status.
        (Some(Exit::Code(code)), _) if code == 128 + SIGKILL => {
            Some((Trouble::Killed, "died of SIGKILL".into()))
        }
        (Some(Exit::Code(code)), _) if STOPPING.contains(&code.saturating_sub(128)) => None,
        (Some(Exit::Signal(signal)), _) if signal != SIGABRT => {
            Some((Trouble::Error, format!("died of {}", signal_name(signal))))
        }
        (Some(exit), _) if subject.alone || testimony.named || crash.is_some() => {
            Some((Trouble::Unexplained, exit.to_string()))
        }
        _ => testimony.named.then(|| (Trouble::Unexplained, "exited with a failing status".into())),
    }
}

fn bystander(subject: Subject<'_>, testimony: &Testimony, wait: Option<&Wait>) -> (Fate, String) {
    let has_ended = subject.has_ended();
    let (fate, story) = match (testimony.echo, wait.filter(|wait| wait.proven)) {
        _ if testimony.exit == Some(Exit::Code(0)) => (Fate::Succeeded, "succeeded"),
        (Some(Cause::PeerFailure), _) => (Fate::LostPeer, "only lost a peer"),
        (_, Some(wait)) => return (Fate::Waited, format!("only waited in {}", wait.kind)),
        (Some(_), None) => (Fate::Waited, "only waited for a peer until the time ran out"),
        _ if has_ended => (Fate::Stopped, "ended with no error to show"),
        _ => (Fate::Unrecorded, "had no error at the last save, and no recorded end"),
    };
    (fate, story.into())
}
