//! Ties each entry point to the real function behind it.
//!
//! The tables only grow and take no lock, so they work in constructors and across `fork`.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::entry::{self, Frame, THUNKS};
use super::roles::{self, Role};
use super::{calls, loader, lookup, thread};
use crate::evidence::calls::Library;

const DRIVER_NOT_FOUND: u64 = 500;

/// A real function, and what calling it means.
#[derive(PartialEq)]
pub struct Hook {
    pub real: usize,
    /// Without its version and stream suffixes.
    pub name: String,
    pub library: Library,
    pub role: Role,
    /// A null stream means the thread's own stream here.
    pub per_thread: bool,
}

impl Hook {
    pub fn for_symbol(symbol: &str, real: usize) -> Self {
        let library = match () {
            () if symbol.starts_with("cudnn") => Library::Cudnn,
            () if symbol.starts_with("cublas") => Library::Cublas,
            () => Library::Driver,
        };
        if library != Library::Driver {
            return Self {
                real,
                name: symbol.into(),
                library,
                role: Role::Library(calls::library::role(symbol)),
                per_thread: false,
            };
        }
        let plain = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        let (name, revision) = plain
            .rsplit_once("_v")
            .and_then(|(name, revision)| Some((name, revision.parse().ok()?)))
            .unwrap_or((plain, 1));
        let role = roles::of_driver(name, revision);
        Self { real, name: name.into(), library, role, per_thread: plain != symbol }
    }
}

static HOOKS: [AtomicPtr<Hook>; THUNKS] = [const { AtomicPtr::new(std::ptr::null_mut()) }; THUNKS];
static USED: AtomicUsize = AtomicUsize::new(0);

fn installed(index: usize) -> Option<&'static Hook> {
    // SAFETY: the table holds only null and leaked boxes.
    unsafe { HOOKS.get(index)?.load(Acquire).as_ref() }
}

/// The address to give the program in place of the real function's.
pub fn install(hook: Hook) -> usize {
    if let Some(index) = (0..USED.load(Relaxed)).find(|&index| installed(index) == Some(&hook)) {
        return entry::thunk(index);
    }
    let index = USED.fetch_add(1, Relaxed);
    if index >= THUNKS {
        if index == THUNKS {
            super::leave_note(
                crate::wire::note::FAILED,
                b"it looked up more functions than the probe can wrap",
            );
        }
        return hook.real;
    }
    HOOKS[index].store(Box::into_raw(Box::new(hook)), Release);
    entry::thunk(index)
}

pub extern "C-unwind" fn called_by_thunk(frame: &Frame, index: usize) -> u64 {
    installed(index).map_or(DRIVER_NOT_FOUND, |hook| calls::dispatch(hook, frame))
}

/// An exported name. Which function it stands for depends on the caller: one process can hold two
/// versions of a library.
pub struct Export {
    name: &'static str,
    bindings: AtomicPtr<Binding>,
}

struct Binding {
    callers: Range<u64>,
    unloads: u64,
    hook: Hook,
    next: Option<&'static Binding>,
}

impl Export {
    /// The name ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, bindings: AtomicPtr::new(std::ptr::null_mut()) }
    }

    fn hook_for(&self, caller: u64) -> Option<&'static Hook> {
        let unloads = loader::UNLOADS.load(Relaxed);
        // SAFETY: the list holds only null and leaked boxes.
        let first = unsafe { self.bindings.load(Acquire).as_ref() }
            .filter(|binding| binding.unloads == unloads);
        let mut known = std::iter::successors(first, |binding| binding.next);
        if let Some(binding) = known.find(|binding| binding.callers.contains(&caller)) {
            return Some(&binding.hook);
        }
        let _errno = thread::Errno::keep();
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).ok()?;
        let module = loader::locate(caller as usize);
        let real = lookup::visible_to(module.as_ref().map(|(path, _)| &**path), name)
            .or_else(|| lookup::anywhere(name))?;
        let callers = module.map_or(caller..caller + 1, |(_, segment)| segment);
        let hook = Hook::for_symbol(name.to_str().ok()?, real);
        let binding = Box::leak(Box::new(Binding { callers, unloads, hook, next: first }));
        // Losing a race here costs one more look-up later.
        self.bindings.swap(binding, AcqRel);
        Some(&binding.hook)
    }
}

pub extern "C-unwind" fn called_by_export(frame: &Frame, export: &Export) -> u64 {
    export.hook_for(frame.caller().pc).map_or(DRIVER_NOT_FOUND, |hook| calls::dispatch(hook, frame))
}
