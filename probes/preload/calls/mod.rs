//! What the probe does before and after each kind of call.

pub mod action;
pub mod descriptors;
pub mod failure;
mod graphs;
pub mod kernels;
pub mod library;
mod memory;
mod watch;
mod work;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::driver::{self, Driver, Handle, LEGACY_STREAM, NOT_READY, PER_THREAD_STREAM};
use super::entry::{Arguments, Frame};
use super::hook::Hook;
use super::recorder::Recorder;
use super::roles::{Role, Task};
use super::thread::{self, Errno, Thread};
use super::{attach, contexts, crash, lookup, peek};
use crate::evidence::calls::Library;
use crate::wire::event::{Call, Event};

/// One call of the program's.
pub struct Invocation<'a> {
    pub recorder: &'static Recorder,
    pub hook: &'static Hook,
    pub arguments: &'a Arguments<'a>,
    pub thread: &'a Thread,
}

impl Invocation<'_> {
    /// A handle that means the same stream in the probe's own calls.
    fn stream(&self, handle: Handle) -> Handle {
        match handle {
            0 if self.hook.per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            _ => handle,
        }
    }

    /// The kernel, for a launch.
    pub fn subject(&self) -> Handle {
        match self.hook.role {
            Role::Work(Task::Launch | Task::LaunchCooperative, _) => self.arguments.word(0),
            Role::Work(Task::LaunchEx, _) => self.arguments.word(1),
            _ => 0,
        }
    }

    /// The handle or address that the call has returned through the argument at this position.
    fn returned(&self, position: usize) -> u64 {
        peek::argument(self.arguments.word(position)).unwrap_or(0)
    }
}

/// What is left to do when the real function returns.
enum Pending {
    Nothing,
    Work(work::Submission),
    Captured(u64),
    Watch(watch::Question),
    Free(Call<'static>),
    EndCapture(Option<u64>),
}

#[inline]
pub fn dispatch(hook: &'static Hook, frame: &Frame) -> u64 {
    thread::with(|thread| {
        let arguments = &Arguments::of(frame, thread);
        if thread.busy.get() {
            return arguments.forward(hook.real);
        }
        if hook.role == Role::GetProcAddress {
            let result = with_flag(&thread.busy, true, || arguments.forward(hook.real));
            if result as u32 == 0 {
                as_guest(thread, || lookup::wrap_result(hook, arguments));
            }
            return result;
        }
        // The runtime makes several of these for each launch, and they matter only if they fail.
        if let (Role::Plain, Some(recorder)) = (hook.role, attach::current()) {
            thread.start_call();
            let result = with_flag(&thread.busy, true, || arguments.forward(hook.real));
            if result as u32 != 0 {
                as_guest(thread, || {
                    finish(
                        &Invocation { recorder, hook, arguments, thread },
                        Pending::Nothing,
                        result as u32,
                    )
                });
            }
            return result;
        }
        let begun = as_guest(thread, || {
            let call = Invocation { recorder: attach::recorder()?, hook, arguments, thread };
            Some((begin(&call), call))
        });
        let result = match hook.library {
            Library::Driver => with_flag(&thread.busy, true, || arguments.forward(hook.real)),
            _ => with_flag(&thread.library_depth, thread.library_depth.get() + 1, || {
                arguments.forward(hook.real)
            }),
        };
        if let Some((pending, call)) = begun.flatten() {
            as_guest(thread, || finish(&call, pending, result as u32));
        }
        result
    })
}

/// Sets a flag for the length of `action`, which may be left by a foreign exception.
#[inline]
fn with_flag<V: Copy, T>(flag: &Cell<V>, value: V, action: impl FnOnce() -> T) -> T {
    struct Restore<'a, V: Copy>(&'a Cell<V>, V);
    impl<V: Copy> Drop for Restore<'_, V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(flag, flag.replace(value));
    action()
}

/// Runs the probe's own code so that the program cannot tell.
#[inline]
fn as_guest<T>(thread: &Thread, action: impl FnOnce() -> T) -> Option<T> {
    let _errno = Errno::keep();
    let result = with_flag(&thread.busy, true, || catch_unwind(AssertUnwindSafe(action)));
    result.map_err(|_| attach::give_up()).ok()
}

fn begin(call: &Invocation<'_>) -> Pending {
    crash::forget_if_survived(call.recorder);
    call.thread.start_call();
    if let Role::Library(role) = call.hook.role {
        library::begin(call, role);
        return Pending::Nothing;
    }
    let Some(driver) = driver::get() else { return Pending::Nothing };
    match call.hook.role {
        Role::Work(task, stream) => work::begin(call, driver, task, stream),
        Role::Watch(what) => {
            watch::begin(call, driver, what).map_or(Pending::Nothing, Pending::Watch)
        }
        Role::Free | Role::Unmap => Pending::Free(memory::begin_free(call, driver)),
        Role::Graph(what) => graphs::begin(call, driver, what),
        Role::EndContext(_) => {
            call.recorder.teardowns.close();
            Pending::Nothing
        }
        _ => Pending::Nothing,
    }
}

fn finish(call: &Invocation<'_>, pending: Pending, status: u32) {
    let mut work = None;
    if let Role::Library(role) = call.hook.role {
        library::finish(call, role, status);
    } else if let Some(driver) = driver::get() {
        match (call.hook.role, pending) {
            (_, Pending::Work(submission)) => {
                work = Some(work::finish(call, driver, submission, status))
            }
            (Role::Work(task, _), Pending::Captured(capture)) if status == 0 => {
                graphs::captured(call, driver, task, capture)
            }
            (_, Pending::Watch(question)) => watch::finish(call, question, status),
            (_, Pending::Free(begun)) => memory::finish_free(call, begun, status),
            (Role::Graph(what), pending) => graphs::finish(call, driver, what, &pending, status),
            (Role::EndContext(ending), _) => {
                contexts::end(call, driver, ending, status);
                call.recorder.teardowns.open();
            }
            (Role::Init, _) => greet(call.recorder, driver, status),
            _ if status == 0 => succeeded(call, driver),
            _ => {}
        }
    }
    let is_answer = status == NOT_READY && call.hook.library == Library::Driver;
    if status != 0 && !is_answer {
        failure::record(call, status, work);
    }
}

fn succeeded(call: &Invocation<'_>, driver: &Driver) {
    match call.hook.role {
        Role::Allocate(_) | Role::AllocatePitched | Role::Register(_) => {
            memory::allocated(call, driver)
        }
        Role::Image(what) => kernels::note_image(call, driver, what),
        Role::CreateContext => contexts::created(call.recorder, call.returned(0)),
        Role::Unrecorded => {
            let log = &mut call.recorder.lock().log;
            let tick = log.tick();
            call.recorder.shared.header().unrecorded.store(tick, Relaxed);
            log.write(&Event::Unrecorded { api: &call.hook.name, tick });
        }
        _ => {}
    }
}

fn greet(recorder: &Recorder, driver: &Driver, status: u32) {
    if recorder.greeted.load(Relaxed) {
        return;
    }
    let version = driver.version();
    if status == 0 && !recorder.greeted.swap(true, Relaxed) {
        attach::INITIALISED.store(true, Relaxed);
        driver.listen(failure::driver_logged);
    }
    let state = &mut *recorder.lock();
    state.log.write(&Event::Driver { version });
    state.list_libraries();
    if status == 0 && !driver.describes_parameters() {
        state.log.gap("kernels' parameters: the driver is older than CUDA 12.4");
    }
}
