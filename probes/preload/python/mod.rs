//! Takes Python stacks without the GIL.

mod backward;
pub mod frames;
mod layout;

use std::ffi::CStr;

use backward::Callers;
use frames::{CODE_BYTES, Memory, Own};
use layout::Layout;

use super::recorder::{Log, mix};
use super::thread::Thread;
use super::{loader, peek};
use crate::wire::event::{Event, Key};

type Getter = unsafe extern "C" fn() -> u64;

/// The CPython that the process runs.
#[derive(Clone, Copy)]
pub struct Interpreter {
    layout: Layout,
    thread_state: usize,
    is_finalizing: usize,
    code_type: u64,
    text_type: u64,
    pub evaluator: u64,
}

impl Interpreter {
    /// `Ok(None)` if there is no Python here, and the reason if there is one that cannot be read.
    pub fn find() -> Result<Option<Self>, String> {
        let symbol = |name: &CStr| loader::find(libc::RTLD_DEFAULT as usize, name);
        let Some(get_version) = symbol(c"Py_GetVersion") else { return Ok(None) };
        let text = peek::argument_text(get(get_version));
        let version = text.split(' ').next().unwrap_or_default();
        let interpreter = || {
            // A pre-release such as 3.16.0a1 does not parse: layouts move until the release.
            let numbers = version.trim_end_matches('+').split('.').map(|part| part.parse().ok());
            let [3, minor, _] = numbers.collect::<Option<Vec<u8>>>()?[..] else { return None };
            // From 3.13 the runtime starts with a description of the build.
            let free_threaded =
                minor >= 13 && peek::argument::<u64>(symbol(c"_PyRuntime")? as u64 + 16)? != 0;
            Some(Self {
                layout: Layout::of(minor, free_threaded)?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                is_finalizing: symbol(c"Py_IsFinalizing")
                    .or_else(|| symbol(c"_Py_IsFinalizing"))?,
                code_type: symbol(c"PyCode_Type")? as u64,
                text_type: symbol(c"PyUnicode_Type")? as u64,
                evaluator: symbol(c"_PyEval_EvalFrameDefault")? as u64,
            })
        };
        interpreter().map(Some).ok_or_else(|| {
            format!("Python stacks: gpudiag does not know this build of Python {version}")
        })
    }

    /// The calling thread's state. At exit the interpreter frees it while the thread still runs.
    pub fn thread_state(&self) -> Option<u64> {
        (!self.is_finalizing()).then(|| get(self.thread_state)).filter(|&state| state != 0)
    }

    /// From 3.11 frames are stacked in chunks, and the main thread's state is static.
    fn has_frame_chunks(&self) -> bool {
        self.layout.minor >= 11
    }

    fn is_finalizing(&self) -> bool {
        get(self.is_finalizing) as u32 != 0
    }

    /// The key of a thread's stack, or zero if it has no frames.
    fn capture(
        &self,
        memory: &impl Memory,
        state: u64,
        log: &mut Log,
        scratch: &mut Scratch,
    ) -> Key {
        scratch.frames.clear();
        let mut key = 2;
        for (code, offset) in self.frames(memory, state) {
            let Some(code_key) = self.key(memory, code) else { continue };
            scratch.frames.push((code, code_key, offset));
            key = mix(key, code_key.wrapping_add(offset.into()));
        }
        if scratch.frames.is_empty() {
            return 0;
        }
        if log.needs(key) {
            for &(code, key, _) in &scratch.frames {
                if log.needs(key)
                    && let Some(code) = self
                        .parts(memory, code)
                        .and_then(|parts| parts.read(memory, &mut scratch.bytes))
                {
                    log.write(&Event::Code { key, code });
                }
            }
            let frames = scratch.frames.iter().map(|&(_, key, offset)| (key, offset)).collect();
            log.write(&Event::PythonStack { key, frames });
        }
        key
    }
}

fn get(function: usize) -> u64 {
    // SAFETY: the three functions called in this way take no arguments and need no GIL.
    unsafe { std::mem::transmute::<usize, Getter>(function)() }
}

struct Scratch {
    frames: Vec<(u64, Key, u32)>,
    bytes: Vec<u8>,
}

pub struct PythonStacks {
    interpreter: Interpreter,
    callers: Callers,
    scratch: Scratch,
}

impl PythonStacks {
    pub fn new(interpreter: Interpreter) -> Self {
        let scratch = Scratch { frames: Vec::new(), bytes: vec![0; CODE_BYTES] };
        Self { interpreter, callers: Callers::default(), scratch }
    }

    pub fn of_this_thread(&mut self, log: &mut Log, thread: &Thread) -> Key {
        let Some(state) = self.interpreter.thread_state() else { return 0 };
        let key = self.interpreter.capture(&Own, state, log, &mut self.scratch);
        if key != 0 && thread.runs_backward.get() != Some(true) {
            self.callers.saw(state, thread);
        }
        key
    }

    pub fn of_backward_caller(&mut self, log: &mut Log) -> Key {
        self.callers.waiting(&self.interpreter, log, &mut self.scratch)
    }
}
