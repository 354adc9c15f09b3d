//! Notices programs that are started in a way that leaves the probe behind.
//!
//! Without this, a run whose GPU work went unwatched would look like one that did none. These
//! functions run between `vfork` and `exec`, so they neither allocate nor lock.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use super::{loader, thread};
use crate::wire::{self, note};

type Strings = *const *const c_char;
type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(usize, *const c_char, usize, usize, Strings, Strings) -> c_int;

const NAMES: [&CStr; 4] = [c"execve", c"execvpe", c"posix_spawn", c"posix_spawnp"];
static REAL: OnceLock<[Option<usize>; 4]> = OnceLock::new();
static NOTES: OnceLock<CString> = OnceLock::new();

unsafe extern "C" {
    static environ: Strings;
}

pub fn prepare() {
    let _ = REAL.set(NAMES.map(loader::find_next));
    if let Some(Ok(path)) =
        std::env::var_os(wire::NOTES_VARIABLE).map(|path| CString::new(path.into_vec()))
    {
        let _ = NOTES.set(path);
    }
}

pub fn notes_path() -> Option<&'static CStr> {
    NOTES.get().map(CString::as_c_str)
}

/// Gives the real function, after a look at the program that it is about to start.
fn inspect(function: usize, program: *const c_char, mut variables: Strings) -> Option<usize> {
    let _errno = thread::Errno::keep();
    let real = REAL.get().map_or_else(|| loader::find_next(NAMES[function]), |real| real[function]);
    if program.is_null() {
        return real;
    }
    let (mut preloaded, mut reachable) = (false, false);
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: exec's caller gives a C string and a null-terminated array of them, and a zeroed
    // `stat` is valid.
    let (program, mode) = unsafe {
        while !variables.is_null() && !(*variables).is_null() {
            let variable = CStr::from_ptr(*variables).to_str().unwrap_or_default();
            preloaded |= variable.starts_with("LD_PRELOAD=") && variable.contains(wire::PROBE_NAME);
            // Another gpudiag further down takes the recordings for itself.
            let notes =
                variable.strip_prefix(wire::NOTES_VARIABLE).and_then(|rest| rest.strip_prefix('='));
            reachable |=
                notes.is_some() && notes == notes_path().and_then(|path| path.to_str().ok());
            variables = variables.add(1);
        }
        libc::stat(program, status.as_mut_ptr());
        (CStr::from_ptr(program), status.assume_init().st_mode)
    };
    let privileged =
        mode & libc::S_IFMT == libc::S_IFREG && mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    // Python starts ldconfig with a bare environment whenever it looks for a library.
    let name = loader::file_name(program);
    if (privileged || !preloaded || !reachable) && name != b"ldconfig" {
        super::leave_note(note::ESCAPED, name);
    }
    real
}

fn exec(function: usize, program: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    let Some(real) = inspect(function, program, variables) else { return -1 };
    // SAFETY: the real function gets the caller's own arguments.
    unsafe { std::mem::transmute::<usize, Exec>(real)(program, arguments, variables) }
}

fn inherited() -> Strings {
    // SAFETY: glibc's own execv reads it in the same way.
    unsafe { environ }
}

#[unsafe(no_mangle)]
extern "C" fn execve(program: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    exec(0, program, arguments, variables)
}

#[unsafe(no_mangle)]
extern "C" fn execv(program: *const c_char, arguments: Strings) -> c_int {
    exec(0, program, arguments, inherited())
}

#[unsafe(no_mangle)]
extern "C" fn execvpe(program: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    exec(1, program, arguments, variables)
}

#[unsafe(no_mangle)]
extern "C" fn execvp(program: *const c_char, arguments: Strings) -> c_int {
    exec(1, program, arguments, inherited())
}

macro_rules! spawn {
    ($name:ident, $function:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            pid: usize,
            program: *const c_char,
            actions: usize,
            options: usize,
            arguments: Strings,
            variables: Strings,
        ) -> c_int {
            let Some(real) = inspect($function, program, variables) else { return libc::ENOSYS };
            // SAFETY: the real function gets the caller's own arguments.
            unsafe {
                std::mem::transmute::<usize, Spawn>(real)(
                    pid, program, actions, options, arguments, variables,
                )
            }
        }
    };
}

spawn!(posix_spawn, 2);
spawn!(posix_spawnp, 3);
