//! Calls of cuDNN and cuBLAS.
//!
//! Their reasons come through log callbacks: `cudnnGetLastErrorString` clears the text that it
//! returns, and so would take it from the framework.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::descriptors::{self, Setter};
use super::{Invocation, failure};
use crate::evidence::calls::Library;
use crate::preload::{loader, peek};

const CUDNN_ERRORS_AND_WARNINGS: u32 = 2 | 4;
const CUBLAS_ERRORS: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// The program takes charge of the library's log.
    SetLogger,
    Describe(Setter),
}

/// Who gets the libraries' logs.
#[derive(Default)]
pub struct Logs {
    /// For cuBLAS, then cuDNN.
    decided: [AtomicBool; 2],
    holds_cublas: AtomicBool,
}

pub fn role(name: &str) -> Role {
    match descriptors::setter(name) {
        Some(setter) => Role::Describe(setter),
        None if name == "cudnnSetCallback" || name.starts_with("cublasLtLogger") => Role::SetLogger,
        None => Role::Plain,
    }
}

#[inline]
pub fn begin(call: &Invocation<'_>, role: Role) {
    let is_cudnn = call.hook.library == Library::Cudnn;
    let decided = &call.recorder.logs.decided[usize::from(is_cudnn)];
    if !decided.load(Relaxed) && !decided.swap(true, Relaxed) {
        let prefix = if is_cudnn { "CUDNN_LOG" } else { "CUBLASLT_LOG" };
        let users_own = std::env::vars_os()
            .any(|(name, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        if role != Role::SetLogger && !users_own {
            listen(call.hook.real, is_cudnn);
            call.recorder.logs.holds_cublas.fetch_or(!is_cudnn, Relaxed);
        }
    } else if role == Role::SetLogger
        && !is_cudnn
        && call.thread.library_depth.get() == 0
        && call.recorder.logs.holds_cublas.swap(false, Relaxed)
    {
        // Or the level or file that the program asks for would send its log to the probe.
        set_cublas_logger(call.hook.real, 0, 0);
    }
}

#[inline]
pub fn finish(call: &Invocation<'_>, role: Role, status: u32) {
    if let Role::Describe(setter) = role
        && status == 0
        && call.thread.library_depth.get() == 0
    {
        descriptors::update(call, setter);
    }
}

/// Calls a function of the library that holds `beside`, or of one that it depends on.
fn configure(beside: usize, name: &CStr, arguments: [usize; 3]) -> bool {
    type Function = unsafe extern "C" fn(usize, usize, usize) -> u32;
    let function = loader::locate(beside).and_then(|(path, _)| loader::find_in(&path, name));
    let [a, b, c] = arguments;
    // SAFETY: the three functions named below take at most three integers or pointers.
    function.is_some_and(
        |function| unsafe { std::mem::transmute::<usize, Function>(function)(a, b, c) } == 0,
    )
}

fn listen(beside: usize, is_cudnn: bool) {
    if is_cudnn {
        configure(
            beside,
            c"cudnnSetCallback",
            [CUDNN_ERRORS_AND_WARNINGS as usize, 0, cudnn_logged as *const () as usize],
        );
    } else {
        set_cublas_logger(beside, cublas_logged as *const () as usize, CUBLAS_ERRORS);
    }
}

fn set_cublas_logger(beside: usize, logger: usize, level: u32) {
    // With a level and no callback, the log would go to the program's output.
    if configure(beside, c"cublasLtLoggerSetCallback", [logger, 0, 0]) {
        configure(beside, c"cublasLtLoggerSetLevel", [level as usize, 0, 0]);
    }
}

/// The message is a series of C strings that ends with an empty one.
extern "C" fn cudnn_logged(_severity: u32, _data: usize, _details: usize, mut message: u64) {
    for _ in 0..64 {
        let line = peek::argument_c_string(message);
        if line.is_empty() {
            break;
        }
        message += line.len() as u64 + 1;
        let line = String::from_utf8_lossy(&line);
        if line.contains("CUDNN_STATUS") {
            failure::add_reason(&line);
        }
    }
}

extern "C" fn cublas_logged(_level: u32, _function: u64, message: u64) {
    failure::add_reason(&peek::argument_text(message));
}
