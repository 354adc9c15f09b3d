//! Reads memory that may not be mapped, by having the kernel do it.

use std::ffi::c_void;

/// Fills `into` from the ranges, given as address and length, and says how many bytes it got.
pub fn gather(ranges: &[libc::iovec], into: *mut u8, length: usize) -> usize {
    let local = libc::iovec { iov_base: into.cast(), iov_len: length };
    // SAFETY: the kernel checks both sides and fails rather than faults. Callers own `into`.
    let copied = unsafe {
        libc::process_vm_readv(libc::getpid(), &local, 1, ranges.as_ptr(), ranges.len() as _, 0)
    };
    copied.max(0) as usize
}

pub fn range(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut c_void, iov_len: length }
}

pub fn bytes(address: u64, into: &mut [u8]) -> bool {
    gather(&[range(address, into.len())], into.as_mut_ptr(), into.len()) == into.len()
}

pub fn word(address: u64) -> Option<u64> {
    let mut word = [0; 8];
    bytes(address, &mut word).then(|| u64::from_ne_bytes(word))
}

/// Copies a value from an address that the API being called says is readable, unless it is null.
///
/// The real function reads the same memory, so a wild pointer crashes with or without the probe.
pub fn argument<T: Copy>(address: u64) -> Option<T> {
    // SAFETY: see above. Only integers and arrays of them are read, for which any bytes are valid.
    (address >= 4096).then(|| unsafe { (address as *const T).read_unaligned() })
}

/// A C string that the API being called says is readable.
pub fn argument_c_string(address: u64) -> Vec<u8> {
    if address < 4096 {
        return Vec::new();
    }
    // SAFETY: as in `argument`.
    unsafe { std::ffi::CStr::from_ptr(address as *const _) }.to_bytes().to_vec()
}

pub fn argument_text(address: u64) -> String {
    String::from_utf8_lossy(&argument_c_string(address)).into_owned()
}

/// Appends bytes that the API being called says are readable.
pub fn argument_bytes(address: u64, length: usize, into: &mut Vec<u8>) {
    if address >= 4096 {
        // SAFETY: as in `argument`.
        into.extend_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, length) });
    }
}
