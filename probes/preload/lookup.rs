//! Wraps the functions that a program gets from `dlsym` and `cuGetProcAddress`.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use super::entry::{Arguments, EXPORTED};
use super::hook::{self, Hook};
use super::{loader, peek, roles};
use crate::evidence::calls::Library;
use crate::wire::PROBE_NAME;

const PER_THREAD_STREAM: u64 = 2;
/// The newest CUDA version whose signatures `roles` was checked against.
const KNOWN_VERSION: u32 = 13000;

/// Other look-ups must reach the real `dlsym` by a jump: it finds the caller's scope, and the
/// meaning of `RTLD_NEXT`, from its return address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlsym() {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
    "mov rdx, [rsp + 24]",
        "call {route}",
        "pop rdx",
        "pop rsi",
        "pop rdi",
        "mov rdx, [rsp]",
        "jmp rax",
        route = sym route,
    )
}

extern "C" fn route(handle: usize, name: *const c_char, caller: usize) -> usize {
    // SAFETY: dlsym's caller gives a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    let name = name.to_str().unwrap_or_default();
    let global = handle == libc::RTLD_DEFAULT as usize;
    // Only the main program is ahead of the probe, so only for it is the next definition ours.
    let reaches_us = || {
        handle != libc::RTLD_NEXT as usize
            || loader::locate(caller).is_some_and(|(path, _)| path.is_empty())
    };
    let ours = name.starts_with("cu")
        && (is_exported(name) || !global && roles::is_wrapped(name))
        && reaches_us();
    if ours { look_up as *const () as usize } else { loader::next_dlsym() }
}

extern "C" fn look_up(handle: usize, name: *const c_char, caller: usize) -> usize {
    // SAFETY: `route` has read this C string.
    let name = unsafe { CStr::from_ptr(name) };
    let found = loader::dlsym(handle, name);
    if found == 0 {
        return 0;
    }
    let real = if lies_in(found, PROBE_NAME) {
        // Our export must not make a library seem present.
        let module = loader::locate(caller).filter(|_| handle == libc::RTLD_DEFAULT as usize);
        match visible_to(module.as_ref().map(|(path, _)| &**path), name) {
            Some(real) => real,
            None => return loader::dlsym(libc::RTLD_NEXT as usize, name),
        }
    } else {
        found
    };
    let symbol = name.to_str().unwrap_or_default();
    // cuDNN reaches its own sub-libraries in this way, and the outer call is already wrapped.
    if lies_in(caller, "libcudnn.so") && symbol.starts_with("cudnn") {
        return real;
    }
    if is_exported(symbol) || lies_in(real, "libcuda.so") {
        hook::install(Hook::for_symbol(symbol, real))
    } else {
        real
    }
}

/// Cached addresses are stale once a library is gone.
#[unsafe(no_mangle)]
extern "C" fn dlclose(handle: usize) -> c_int {
    let count = || loader::search(|module| Some(module.unloads()));
    let before = count();
    let result = loader::close(handle);
    if count() != before {
        loader::UNLOADS.fetch_add(1, Relaxed);
    }
    result
}

fn is_exported(name: &str) -> bool {
    EXPORTED.binary_search(&name).is_ok()
}

fn lies_in(address: usize, library: &str) -> bool {
    loader::locate(address)
        .is_some_and(|(path, _)| loader::file_name(&path).starts_with(library.as_bytes()))
}

/// The function that a module would have been bound to without the probe.
pub fn visible_to(module: Option<&CStr>, name: &CStr) -> Option<usize> {
    let global = loader::find_next(name);
    // Another preloaded wrapper comes first. Between copies of a real library the loader goes by
    // symbol version, which leads to the one that the module depends on.
    let wrapper =
        global.filter(|&found| !lies_in(found, "libcublas") && !lies_in(found, "libcudnn"));
    let local = || loader::find_in(module?, name).filter(|&found| !lies_in(found, PROBE_NAME));
    wrapper.or_else(local).or(global)
}

/// Any definition, for callers that cannot be identified: tail calls and generated code.
pub fn anywhere(name: &CStr) -> Option<usize> {
    let definitions = loader::paths().into_iter().filter_map(|path| loader::find_in(&path, name));
    definitions.into_iter().find(|&found| !lies_in(found, PROBE_NAME))
}

/// Replaces the address that a successful `cuGetProcAddress` gave.
pub fn wrap_result(getter: &Hook, arguments: &Arguments<'_>) {
    let (symbol, slot, version, flags) =
        (arguments.word(0), arguments.word(1), arguments.int(2), arguments.word(3));
    let name = peek::argument_text(symbol);
    let Some(real) = peek::argument::<usize>(slot).filter(|&real| real != 0) else { return };
    if !roles::is_wrapped(&name) || lies_in(real, PROBE_NAME) {
        return;
    }
    let mut revision = roles::revision(&name, version);
    if version > KNOWN_VERSION {
        // A newer toolkit may get a newer signature under the same name.
        type Getter = unsafe extern "C" fn(u64, *mut usize, u32, u64, usize) -> u32;
        let mut known = 0;
        // SAFETY: both forms of cuGetProcAddress accept these arguments; the last is optional.
        unsafe {
            std::mem::transmute::<usize, Getter>(getter.real)(
                symbol,
                &mut known,
                KNOWN_VERSION,
                flags,
                0,
            )
        };
        if known != real {
            revision = u32::MAX;
        }
    }
    let role = roles::of_driver(&name, revision);
    let hook = Hook {
        real,
        name,
        library: Library::Driver,
        role,
        per_thread: flags & PER_THREAD_STREAM != 0,
    };
    // SAFETY: the driver has just written to this address.
    unsafe { (slot as *mut usize).write_unaligned(hook::install(hook)) };
}
