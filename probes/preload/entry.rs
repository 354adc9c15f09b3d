//! The machine code through which wrapped calls enter the probe.
//!
//! One routine serves every function, whatever its signature: it saves the argument registers as
//! a [`Frame`], and [`Arguments::forward`] hands them on with enough stack words for the longest
//! signature. So functions of drivers newer than the probe are forwarded too.

use std::arch::{global_asm, naked_asm};

use super::hook::{self, Export};
use super::peek;
use super::thread::Thread;
use crate::wire::unwind::Registers;

pub const THUNKS: usize = 4096;
const THUNK_BYTES: usize = 16;
const STACK_WORDS: usize = 26;

/// What `enter` pushes. The caller's stack arguments follow it in memory.
#[repr(C)]
pub struct Frame {
    integers: [u64; 6],
    floats: [f64; 8],
    bp: u64,
    return_address: u64,
}

impl Frame {
    pub fn caller(&self) -> Registers {
        Registers {
            pc: self.return_address,
            sp: self as *const Self as u64 + size_of::<Self>() as u64,
            bp: self.bp,
        }
    }
}

/// A call's arguments. Past the last real one they are whatever lay on the stack.
pub struct Arguments<'a> {
    pub frame: &'a Frame,
    stack: StackWords,
}

/// Passed by value, this lands where a callee looks for its stack arguments.
#[derive(Clone, Copy)]
#[repr(C)]
struct StackWords([u64; STACK_WORDS]);

impl<'a> Arguments<'a> {
    pub const COUNT: usize = 6 + STACK_WORDS;

    pub fn of(frame: &'a Frame, thread: &Thread) -> Self {
        let start = frame.caller().sp;
        let last = start + 8 * STACK_WORDS as u64 - 1;
        let mapped = (start - 8) / 4096 == last / 4096 || thread.stack_above(start).contains(&last);
        // A coroutine's stack can end a few words above its first frame.
        let ends_early =
            !mapped && peek::word(last & !7).is_none() && peek::word(start - 8).is_some();
        let count = if ends_early { ((last & !4095) - start) as usize / 8 } else { STACK_WORDS };
        let mut stack = StackWords([0; STACK_WORDS]);
        // SAFETY: those words are mapped, as checked above, and are only copied.
        unsafe { std::ptr::copy_nonoverlapping(start as *const u64, stack.0.as_mut_ptr(), count) };
        Self { frame, stack }
    }

    /// The integer or pointer argument at this position.
    pub fn word(&self, position: usize) -> u64 {
        if position < 6 { self.frame.integers[position] } else { self.stack.0[position - 6] }
    }

    /// A 32-bit argument, whose upper half is undefined.
    pub fn int(&self, position: usize) -> u32 {
        self.word(position) as u32
    }

    pub fn forward(&self, function: usize) -> u64 {
        #[rustfmt::skip]
        type Any = unsafe extern "C-unwind" fn(
            u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, StackWords,
        ) -> u64;
        let ([a, b, c, d, e, f], [s, t, u, v, w, x, y, z]) =
            (self.frame.integers, self.frame.floats);
        // SAFETY: this is the function that the program called, and it finds each argument where
        // the program put it. The System V ABI lets a callee ignore the surplus.
        unsafe {
            std::mem::transmute::<usize, Any>(function)(
                a, b, c, d, e, f, s, t, u, v, w, x, y, z, self.stack,
            )
        }
    }
}

// r11 holds a thunk's index or an export's address, and r10 the Rust function that takes it.
global_asm!(
    ".pushsection .text.gpudiag_entry, \"ax\", @progbits",
    ".globl gpudiag_thunks, gpudiag_enter_export",
    ".hidden gpudiag_thunks, gpudiag_enter_export",
    ".balign 16",
    "gpudiag_thunks:",
    ".set .Lindex, 0",
    ".rept {thunks}",
    ".byte 0x41, 0xbb", // mov r11d, index
    ".long .Lindex",
    "jmp 2f",
    ".balign {thunk_bytes}",
    ".set .Lindex, .Lindex + 1",
    ".endr",
    "gpudiag_enter_export:",
    ".cfi_startproc",
    "lea r10, [rip + {export}]",
    "jmp 3f",
    "2:",
    "lea r10, [rip + {thunk}]",
    "3:",
    "push rbp",
    ".cfi_def_cfa_offset 16",
    ".cfi_offset rbp, -16",
    "mov rbp, rsp",
    ".cfi_def_cfa_register rbp",
    "sub rsp, 112",
    "mov [rsp], rdi",
    "mov [rsp + 8], rsi",
    "mov [rsp + 16], rdx",
    "mov [rsp + 24], rcx",
    "mov [rsp + 32], r8",
    "mov [rsp + 40], r9",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movq [rsp + 48 + 8 * \\n], xmm\\n",
    ".endr",
    "mov rdi, rsp",
    "mov rsi, r11",
    "call r10",
    "leave",
    ".cfi_def_cfa rsp, 8",
    "ret",
    ".cfi_endproc",
    ".popsection",
    thunks = const THUNKS,
    thunk_bytes = const THUNK_BYTES,
    thunk = sym hook::called_by_thunk,
    export = sym hook::called_by_export,
);

unsafe extern "C" {
    fn gpudiag_thunks();
}

pub fn thunk(index: usize) -> usize {
    gpudiag_thunks as *const () as usize + index * THUNK_BYTES
}

/// Exports each function under its own name, for programs that link to the libraries directly.
macro_rules! exports {
    ($($name:ident)*) => {
        /// Sorted.
        pub static EXPORTED: &[&str] = &[$(stringify!($name)),*];

        $(const _: () = {
            static EXPORT: Export = Export::new(concat!(stringify!($name), "\0"));

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                naked_asm!("lea r11, [rip + {}]", "jmp gpudiag_enter_export", sym EXPORT)
            }
        };)*
    };
}

// build.rs writes this from the lists in probes/calls.
include!(concat!(env!("OUT_DIR"), "/exports.rs"));
