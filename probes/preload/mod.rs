//! The library that `gpudiag run` preloads into the user's processes.
//!
//! It is a guest there, so it must never:
//! - change a call's arguments, its result or `errno`;
//! - make a stream wait for anything that the program's own next call would not;
//! - hold its lock while it calls the driver, a library or the loader's `dlsym` and `dlopen`;
//! - touch a capturing stream, or set anything up while a capture is open;
//! - write to the program's output, keep a descriptor open, or start a thread;
//! - let a panic of its own escape. It stops recording instead, and the report says so.
//!
//! `lookup` and `entry` get between the program and the driver, `calls` says what to do for each
//! kind of call, and `recorder` holds the state and writes the ring. `trial` is for reruns alone.
#![allow(unsafe_code)]

mod attach;
mod calls;
mod contexts;
mod crash;
mod driver;
mod entry;
mod exec;
mod fence;
mod gate;
mod hook;
mod loader;
mod lookup;
mod native;
mod peek;
mod python;
mod recorder;
mod roles;
mod serial;
mod streams;
mod thread;
mod trial;

use std::ffi::{CStr, c_void};

use crate::wire::{self, note};

const LARGEST_NOTES: u64 = 1 << 20;
/// Room for the notes that other processes may be writing at the same moment.
const NOTE_MARGIN: u64 = 16 << 10;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

/// Notes where the program gave up, and any library that was loaded after the last recorded call.
extern "C" fn on_exit() {
    let Some(recorder) = attach::current() else { return };
    crash::forget_if_survived(recorder);
    let Some(mut state) = recorder.try_lock() else { return };
    let (pc, sp, bp);
    // SAFETY: it only reads three registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") bp, options(nomem, nostack))
    };
    let _errno = thread::Errno::keep();
    let note =
        || thread::with(|thread| state.note_exit(wire::unwind::Registers { pc, sp, bp }, thread));
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(note));
}

/// All that a process which never touches CUDA pays for.
extern "C" fn on_load() {
    let _errno = thread::Errno::keep();
    std::panic::set_hook(Box::new(|_| {}));
    exec::prepare();
    loader::watch_forks();
    let supervisor = std::env::var(wire::SUPERVISOR_VARIABLE).ok().and_then(|pid| pid.parse().ok());
    if supervisor == Some(std::os::unix::process::parent_id()) {
        leave_note(note::LOADED, b"");
    }
}

/// Appends a line to the supervisor's notes file. It does not allocate, so it is safe after `vfork`.
fn leave_note(kind: &str, text: &[u8]) {
    let Some(path) = exec::notes_path() else { return };
    let parts = [kind.as_bytes(), b" ", &text[..text.len().min(500)], b"\n"]
        .map(|part| libc::iovec { iov_base: part.as_ptr() as *mut c_void, iov_len: part.len() });
    let flags = libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC | libc::O_NOFOLLOW;
    // SAFETY: the path is a C string, the parts outlive the call, and the descriptor is ours alone.
    unsafe {
        let file = libc::open(CStr::as_ptr(path), flags);
        if file >= 0 {
            // Writing past the limit on file sizes would kill the process.
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
            if (libc::lseek(file, 0, libc::SEEK_END) as u64).saturating_add(NOTE_MARGIN)
                < limit.rlim_cur.min(LARGEST_NOTES)
            {
                libc::writev(file, parts.as_ptr(), 4);
            }
            libc::close(file);
        }
    }
}
