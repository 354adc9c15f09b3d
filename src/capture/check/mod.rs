//! Tests GPUs, each in a child with a time limit. Nothing here changes a setting.

mod busy;
#[allow(unsafe_code)]
mod cublas;
#[allow(unsafe_code)]
mod cudnn;
#[allow(unsafe_code)]
pub mod driver;
#[allow(unsafe_code)]
pub(super) mod ffi;
mod libraries;
mod memory;
mod pattern;
mod supervisor;
mod worker;

pub use supervisor::{Options, run};
pub use worker::work;

/// The driver's status codes that change what is tried next.
mod status {
    use cudarc::driver::sys::CUresult;

    pub const NO_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
    pub const JIT_DISABLED: u32 = CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED as u32;
}
