//! The driver calls that the probe makes for itself. Any of them may be missing from an old driver.

use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{loader, peek};
use crate::evidence::calls::Device;

/// A context, stream, event, kernel or graph.
pub type Handle = u64;
pub type Status<T = ()> = Result<T, u32>;

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;
pub const OUT_OF_MEMORY: u32 = 2;
pub const SHUTTING_DOWN: u32 = 4;
pub const MISSING: u32 = 500;
pub const NOT_READY: u32 = 600;

macro_rules! functions {
    ($($field:ident: $symbol:literal,)*) => {
        pub struct Driver { $($field: Option<usize>,)* }

        impl Driver {
            fn load(library: usize) -> Self {
                Self { $($field: loader::find(library, $symbol),)* }
            }
        }
    };
}

functions! {
    version: c"cuDriverGetVersion",
    current: c"cuCtxGetCurrent",
    push: c"cuCtxPushCurrent_v2",
    pop: c"cuCtxPopCurrent_v2",
    current_device: c"cuCtxGetDevice",
    primary_state: c"cuDevicePrimaryCtxGetState",
    device_name: c"cuDeviceGetName",
    device_bus: c"cuDeviceGetPCIBusId",
    device_attribute: c"cuDeviceGetAttribute",
    device_memory: c"cuDeviceTotalMem_v2",
    memory_info: c"cuMemGetInfo_v2",
    register: c"cuMemHostRegister_v2",
    device_pointer: c"cuMemHostGetDevicePointer_v2",
    stream_create: c"cuStreamCreate",
    stream_id: c"cuStreamGetId",
    stream_synchronize: c"cuStreamSynchronize",
    copy_to_host: c"cuMemcpyDtoHAsync_v2",
    stream_context: c"cuStreamGetCtx",
    stream_flags: c"cuStreamGetFlags",
    stream_wait: c"cuStreamWaitEvent",
    stream_write: c"cuStreamWriteValue64_v2",
    is_capturing: c"cuStreamIsCapturing",
    capture_info: c"cuStreamGetCaptureInfo_v2",
    event_create: c"cuEventCreate",
    event_record: c"cuEventRecord",
    event_query: c"cuEventQuery",
    function_name: c"cuFuncGetName",
    function_parameter: c"cuFuncGetParamInfo",
    function_attribute: c"cuFuncGetAttribute",
    kernel_name: c"cuKernelGetName",
    kernel_parameter: c"cuKernelGetParamInfo",
    kernel_attribute: c"cuKernelGetAttribute",
    register_logger: c"cuLogsRegisterCallback",
}

static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(std::ptr::null_mut());

/// The driver, once the program has loaded it.
pub fn get() -> Option<&'static Driver> {
    if DRIVER.load(Acquire).is_null() {
        let library = loader::handle_of(c"libcuda.so.1")?;
        DRIVER.store(Box::into_raw(Box::new(Driver::load(library))), Release);
    }
    // SAFETY: only leaked boxes are stored.
    unsafe { DRIVER.load(Acquire).as_ref() }
}

#[inline]
fn call<const N: usize>(function: Option<usize>, arguments: [u64; N]) -> Status {
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u32;
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: each method below passes what cuda.h asks for, all of it in integer registers, with
    // handles that the program is using in the same call or that the probe made in a live context.
    match unsafe {
        std::mem::transmute::<usize, Function>(function.ok_or(MISSING)?)(a, b, c, d, e, f)
    } {
        0 => Ok(()),
        code => Err(code),
    }
}

/// Makes a call that writes its answer through the address that `with` is given.
#[inline]
fn ask<T: Default>(with: impl FnOnce(u64) -> Status) -> Status<T> {
    let mut answer = T::default();
    with(&raw mut answer as u64).map(|()| answer)
}

impl Driver {
    pub fn version(&self) -> u32 {
        ask(|out| call(self.version, [out])).unwrap_or(0)
    }

    pub fn current_context(&self) -> Option<Handle> {
        ask(|out| call(self.current, [out])).ok().filter(|&context| context != 0)
    }

    pub fn current_device(&self) -> Option<u32> {
        self.current_context().and_then(|_| ask(|out| call(self.current_device, [out])).ok())
    }

    pub fn in_context<T>(&self, context: Handle, action: impl FnOnce() -> Status<T>) -> Status<T> {
        if self.current_context() == Some(context) {
            return action();
        }
        call(self.push, [context])?;
        let result = action();
        let _ = ask::<Handle>(|out| call(self.pop, [out]));
        result
    }

    pub fn primary_is_active(&self, device: u32) -> bool {
        let mut flags = 0u32;
        ask::<u32>(|out| call(self.primary_state, [device.into(), &raw mut flags as u64, out]))
            == Ok(1)
    }

    pub fn describe(&self, ordinal: u32) -> Device {
        let (device, version) = (u64::from(ordinal), self.version());
        let attribute = |which: u64| {
            ask(|out| call(self.device_attribute, [out, which, device])).unwrap_or(0u32)
        };
        let text = |function| {
            let mut buffer = [0u8; 128];
            let _ = call(function, [buffer.as_mut_ptr() as u64, 127, device]);
            CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
        };
        Device {
            ordinal,
            name: text(self.device_name),
            bus_id: text(self.device_bus),
            capability: attribute(75) * 10 + attribute(76),
            memory: ask(|out| call(self.device_memory, [out, device])).unwrap_or(0),
            max_threads: attribute(1),
            max_block: [2, 3, 4].map(attribute),
            max_grid: [5, 6, 7].map(attribute),
            max_shared: attribute(97),
            shared_by_mps: version >= 12030 && attribute(133) != 0,
        }
    }

    pub fn free_memory(&self) -> Option<u64> {
        let mut total = 0u64;
        self.current_context()?;
        ask(|out| call(self.memory_info, [out, &raw mut total as u64])).ok()
    }

    /// Lets the current context write to host memory, and gives the address that it must use.
    pub fn share(&self, address: u64, size: usize) -> Status<u64> {
        const DEVICE_MAP: u64 = 2;
        self.stream_write.ok_or(MISSING)?;
        call(self.register, [address, size as u64, DEVICE_MAP])?;
        ask(|out| call(self.device_pointer, [out, address, 0]))
    }

    pub fn create_stream(&self) -> Status<Handle> {
        const NON_BLOCKING: u64 = 1;
        ask(|out| call(self.stream_create, [out, NON_BLOCKING]))
    }

    pub fn stream_id(&self, stream: Handle) -> Status<u64> {
        ask(|out| call(self.stream_id, [stream, out]))
    }

    pub fn stream_context(&self, stream: Handle) -> Status<Handle> {
        ask(|out| call(self.stream_context, [stream, out]))
    }

    pub fn is_non_blocking(&self, stream: Handle) -> bool {
        ask::<u32>(|out| call(self.stream_flags, [stream, out])).is_ok_and(|flags| flags & 1 != 0)
    }

    pub fn wait_for_event(&self, stream: Handle, event: Handle) -> Status {
        call(self.stream_wait, [stream, event, 0])
    }

    pub fn write(&self, stream: Handle, address: u64, value: u64) -> Status {
        call(self.stream_write, [stream, address, value, 0])
    }

    /// Copies GPU memory through a stream of the probe's own.
    pub fn read(&self, stream: Handle, address: u64, into: &mut [u8]) -> Status {
        call(self.copy_to_host, [into.as_mut_ptr() as u64, address, into.len() as u64, stream])?;
        call(self.stream_synchronize, [stream])
    }

    /// Also true once the capture has been invalidated, until it is ended.
    pub fn is_capturing(&self, stream: Handle) -> Status<bool> {
        ask::<u32>(|out| call(self.is_capturing, [stream, out])).map(|status| status != 0)
    }

    pub fn capture_id(&self, stream: Handle) -> Option<u64> {
        let mut status = 0u32;
        ask(|out| call(self.capture_info, [stream, &raw mut status as u64, out]))
            .ok()
            .filter(|_| status == 1)
    }

    pub fn create_event(&self) -> Status<Handle> {
        const DISABLE_TIMING: u64 = 2;
        ask(|out| call(self.event_create, [out, DISABLE_TIMING]))
    }

    pub fn record(&self, event: Handle, stream: Handle) -> Status {
        call(self.event_record, [event, stream])
    }

    pub fn query_event(&self, event: Handle) -> Status {
        call(self.event_query, [event])
    }

    pub fn names_kernels(&self) -> bool {
        self.function_name.is_some()
    }

    pub fn describes_parameters(&self) -> bool {
        self.function_parameter.is_some()
    }

    /// A kernel's name and each parameter's offset and size. Launches take two kinds of handle.
    pub fn describe_kernel(&self, kernel: Handle) -> (Option<String>, Vec<(u32, u32)>) {
        let kinds = [
            (self.function_name, self.function_parameter),
            (self.kernel_name, self.kernel_parameter),
        ];
        for (name, parameter) in kinds {
            let Ok(name) = ask(|out| call(name, [out, kernel])) else { continue };
            let parameters = (0..8192).map_while(|index| {
                let mut size = 0u64;
                let offset: u64 =
                    ask(|out| call(parameter, [kernel, index, out, &raw mut size as u64])).ok()?;
                Some((offset as u32, size as u32))
            });
            return (Some(peek::argument_text(name)), parameters.collect());
        }
        (None, Vec::new())
    }

    pub fn thread_limit(&self, kernel: Handle) -> Option<u32> {
        let device = self.current_device()?.into();
        ask(|out| call(self.function_attribute, [out, 0, kernel]))
            .or_else(|_| ask(|out| call(self.kernel_attribute, [out, 0, kernel, device])))
            .ok()
    }

    pub fn listen(&self, logger: extern "C" fn(usize, u32, u64, usize)) {
        let _ = ask::<Handle>(|out| call(self.register_logger, [logger as usize as u64, 0, out]));
    }
}
