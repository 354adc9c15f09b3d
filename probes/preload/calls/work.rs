//! Calls that put work on a stream.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use super::{Pending, action, contexts, failure, memory};
use crate::codes::CudaError;
use crate::evidence::gap::Gap;
use crate::preload::breadcrumbs::{self, Breadcrumb, Need};
use crate::preload::cuda::driver::{Driver, Handle, LEGACY_STREAM, Status};
use crate::preload::cuda::launch::Launch;
use crate::preload::cuda::roles::Task;
use crate::preload::invocation::Invocation;
use crate::preload::serial::{self, Turn};
use crate::preload::state::{Mode, State};
use crate::preload::trial::{Look, TRIAL};
use crate::wire;
use crate::wire::event::{Call, Event, Key, Work};

/// How long one thread's call may keep another's off the same stream, in microseconds. After that
/// the two overlap, and the report has more candidates.
const STREAM_TURN: u64 = 300;
/// Microseconds between looks at the other streams of a context.
const POLL_INTERVAL: u64 = 1000;
const POLL_STREAMS: usize = 16;

pub struct Submission {
    call: Call<'static>,
    task: Task,
    handle: Handle,
    /// The stream's id and context.
    stream: Option<(u64, u32)>,
    /// The stream's event, and the count of ended contexts while that was certainly alive.
    event: Option<(Handle, u32)>,
    /// No other call was submitting to the stream when this one began.
    alone: bool,
    has_breadcrumb: bool,
    kernel: Key,
    look: Option<Box<Look>>,
    _turn: Option<Turn<'static>>,
}

pub fn begin(
    call: &Invocation<'_>,
    driver: &Driver,
    task: Task,
    position: Option<usize>,
) -> Pending {
    let recorder = call.recorder;
    let mut launch = call.launch();
    let handle =
        call.stream(launch.as_ref().map_or_else(
            || position.map_or(0, |at| call.arguments.word(at)),
            |launch| launch.stream,
        ));
    // The legacy stream is never captured, and refuses work only while another one is.
    let may_capture = handle != LEGACY_STREAM || !recorder.captures.is_open();
    // Asking a capturing stream for its id would invalidate the capture.
    let id = match if may_capture { driver.is_capturing(handle) } else { Ok(false) } {
        Ok(true) => return driver.capture_id(handle).map_or(Pending::Nothing, Pending::Captured),
        Ok(false) => driver.stream_id(handle),
        Err(code) => Err(code),
    };
    match id {
        Err(code) if code.kills_context() => {
            failure::poisoned(recorder, driver, code);
            return Pending::Nothing;
        }
        Err(CudaError::NOT_FOUND) => recorder.lock().log.gap(Gap::NoStreamIds),
        _ => {}
    }
    let runs_code = launch.is_some() || task == Task::LaunchGraph;
    let takes_turn = recorder.mode == Mode::Sync && task.can_fault()
        || recorder.mode == Mode::StreamSync && runs_code;
    let _turn = takes_turn.then(|| serial::take_turn(recorder, call.thread.id()));
    let target = id.ok().map(|id| (id, handle));
    let look = match TRIAL.get() {
        Some(trial) if task.can_fault() => {
            // It needs to know the context, even at its first work.
            if let Some(_alive) = recorder.teardowns.enter() {
                drop(lock_when_ready(call, driver, target, None));
            }
            let look = trial.before(call, driver, task, id.ok(), launch.as_ref());
            look.map_err(|code| note(call, driver, None, Err(code))).ok().flatten().map(Box::new)
        }
        _ => None,
    };
    let alive = recorder.teardowns.enter();
    let (mut guard, now) =
        lock_when_ready(call, driver, alive.as_ref().and(target), launch.as_ref());

    let state = &mut *guard;
    let (stamp, frameworks) =
        call.stamp_at(state, now, launch.as_ref().map_or(0, |launch| launch.kernel));
    let stream = id.ok().and_then(|id| state.streams.describe(id));
    let alone = stream.and_then(|stream| state.streams.stream_and_context(stream.id)).is_some_and(
        |(stream, context)| {
            context.active += usize::from(!stream.is_active(now));
            stream.callers += 1;
            stream.crowded = stream.callers > 1;
            stream.entered = if stream.crowded { stream.entered } else { now };
            !stream.crowded
        },
    );
    let entry = id.ok().and_then(|id| state.streams.by_id.get(&id));
    let slot =
        entry.filter(|stream| alone && !stream.refuses_events).and_then(|stream| stream.slot);
    let event = slot.map(|slot| (slot.event, recorder.contexts_ended.load(Relaxed)));
    let early = launch.as_ref().is_some_and(|launch| launch.early);
    let need = match task {
        Task::Allocate | Task::Free => Need::Never,
        Task::WaitEvent | Task::Other => Need::FromTheSide,
        // XLA allows every kernel that it compiles an early start, which would blur all its faults.
        _ if early && frameworks.xla => Need::FromTheSideIfBehind,
        _ if early => Need::FromTheSide,
        _ => Need::Always,
    };
    let usable = if alone && alive.is_some() { stream } else { None };
    let breadcrumb = usable.and_then(|stream| {
        breadcrumbs::plan(recorder.mode, &mut state.streams, stream.id, stamp.tick, need)
    });
    if let (Some(launch), Some(Breadcrumb::Inline { .. })) = (&mut launch, &breadcrumb) {
        launch.early = false;
    }
    let poll = if now - state.streams.last_poll > POLL_INTERVAL { usable } else { None };
    if poll.is_some() {
        state.streams.last_poll = now;
        state.streams.count_active(now);
    }
    let launches = &recorder.shared.header().launches;
    let ordinal = if runs_code { launches.load(Relaxed) + 1 } else { 0 };
    let (action, kernel) = action::describe(
        call.arguments,
        task,
        launch.as_ref(),
        &mut state.kernels,
        &state.streams,
        &mut state.log,
    );
    state.log.write(&Event::Work(Work {
        call: stamp,
        stream,
        has_breadcrumb: breadcrumb.is_some(),
        launch: ordinal,
        action,
    }));
    if runs_code {
        launches.store(ordinal, Relaxed);
    }
    drop(guard);

    if let Some(look) = &look {
        look.capture(call, driver, stamp.tick);
    }
    if let Some(stream) = poll {
        note(
            call,
            driver,
            None,
            breadcrumbs::poll(recorder, driver, stream.context, Some(stream.id), POLL_STREAMS),
        );
    }
    let placed = breadcrumb.map(|breadcrumb| breadcrumb.place(driver, handle, stamp.tick));
    // In a dead context the work cannot start, which is all that a missing breadcrumb claims.
    let has_breadcrumb =
        placed.is_some_and(|placed| placed.err().is_none_or(CudaError::kills_context));
    note(call, driver, id.ok().map(|id| (id, false)), placed.unwrap_or(Ok(())));
    let stream = stream.map(|stream| (stream.id, stream.context));
    Pending::Work(Submission {
        call: stamp,
        task,
        handle,
        stream,
        event,
        alone,
        has_breadcrumb,
        kernel,
        look,
        _turn,
    })
}

/// Takes the lock once the stream and kernel are known and no other thread is submitting there.
fn lock_when_ready(
    call: &Invocation<'_>,
    driver: &Driver,
    stream: Option<(u64, Handle)>,
    launch: Option<&Launch<'_>>,
) -> (MutexGuard<'static, State>, u64) {
    let (mut prepared, mut described, mut since) = (false, false, None);
    loop {
        let state = call.recorder.lock();
        let now = wire::now();
        let entry = stream.and_then(|(id, _)| state.streams.by_id.get(&id));
        let lacks_slot = entry.is_none_or(|entry| entry.slot.is_none() && !entry.refuses_events);
        if lacks_slot
            && !prepared
            && let Some((id, handle)) = stream
        {
            drop(state);
            prepared = true;
            note(call, driver, None, contexts::prepare(call.recorder, driver, handle, id));
        } else if let Some(launch) =
            launch.filter(|launch| !described && state.kernels.key(launch.kernel).is_none())
        {
            drop(state);
            described = true;
            call.recorder.kernel_key(driver, launch.kernel);
        } else if entry.is_some_and(|entry| entry.callers > 0 && now - entry.entered < STREAM_TURN)
            && now - *since.get_or_insert(now) < 100 * STREAM_TURN
        {
            drop(state);
            std::thread::yield_now();
        } else {
            return (state, now);
        }
    }
}

/// Gives the work's number.
pub fn finish(call: &Invocation<'_>, driver: &Driver, submission: Submission, status: u32) -> u64 {
    let recorder = call.recorder;
    let Submission { task, handle, stream, has_breadcrumb, .. } = submission;
    let number = submission.call.tick;
    let id = stream.map(|(id, _)| id);
    let real_work = task.can_fault() && status == 0;
    let recorded = submission.event.filter(|_| real_work).and_then(|(event, contexts_ended)| {
        let _passes = recorder.passes()?;
        let is_alive = recorder.contexts_ended.load(Relaxed) == contexts_ended;
        is_alive.then(|| driver.record(event, handle))
    });
    {
        let state = &mut *recorder.lock();
        let tick = state.log.tick();
        state.log.write(&Event::Returned { number, tick, status, has_breadcrumb });
        if real_work && id.is_none() {
            recorder.shared.header().unrecorded.store(tick, Relaxed);
        }
        if let Some(stream) = id.and_then(|id| state.streams.by_id.get_mut(&id)) {
            stream.callers = stream.callers.saturating_sub(1);
            stream.event_is_last = recorded == Some(Ok(())) && !stream.crowded;
            if stream.event_is_last {
                stream.covered = tick + 1;
            }
            if real_work {
                stream.last_work = tick;
            }
        }
        // A blocking copy to the host has finished by the time it returns.
        if real_work
            && submission.alone
            && call.hook.name == "cuMemcpyDtoH"
            && let Some(id) = id
        {
            let covered = state.streams.by_id.get(&id).map_or(0, |stream| stream.covered);
            state.streams.finish(&mut state.log, id, covered);
        }
    }
    if status == 0 {
        memory::in_stream(call, driver, task, submission.call);
    }
    note(call, driver, id.map(|id| (id, true)), recorded.unwrap_or(Ok(())));
    if real_work
        && recorder.mode != Mode::Record
        && let Some((id, context)) = stream
    {
        let wanted = |other| other == id || recorder.mode == Mode::Sync;
        let waited = serial::wait(recorder, driver, wanted, context, submission.kernel);
        note(call, driver, None, waited.map(drop));
    }
    if real_work && let Some(trial) = TRIAL.get() {
        let look = submission.look.map(|look| *look);
        note(call, driver, None, trial.after(call, driver, number, look));
    }
    number
}

/// Deals with the result of one of the probe's own calls. The program never sees it.
/// `stream` is the one that the call was for, and whether it recorded an event or a breadcrumb.
#[inline]
fn note(call: &Invocation<'_>, driver: &Driver, stream: Option<(u64, bool)>, result: Status) {
    match result {
        Ok(()) | Err(CudaError::SHUTTING_DOWN) => {}
        Err(code) if code.kills_context() => failure::poisoned(call.recorder, driver, code),
        Err(code) => {
            let state = &mut *call.recorder.lock();
            if let Some((id, for_event)) = stream
                && let Some(stream) = state.streams.by_id.get_mut(&id)
            {
                stream.refuses_crumbs = true;
                stream.refuses_events |= for_event;
                state.log.gap(Gap::StreamRefusedBreadcrumbs(code));
            }
        }
    }
}
