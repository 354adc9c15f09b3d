//! A small safe interface to the CUDA driver. Nothing here panics, whatever is installed.

use std::ffi::{CStr, CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::ffi::{Library, call};
use crate::evidence::check::{Api, Card, Problem};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const MOST_ARGUMENTS: usize = 32;

/// The initialised driver.
#[derive(Clone, Copy)]
pub struct Driver(Library);

/// A GPU whose primary context is current on this thread until the process ends.
pub struct Device {
    driver: Driver,
    handle: sys::CUdevice,
    this_thread_only: PhantomData<*const ()>,
}

/// Device memory, freed on drop.
pub struct Buffer<'a> {
    device: &'a Device,
    address: u64,
    bytes: usize,
}

/// Compiled PTX.
pub struct Module<'a> {
    device: &'a Device,
    handle: sys::CUmodule,
}

/// A number that has no padding, and that any bits are a value of.
///
/// # Safety
/// That must be so.
pub unsafe trait Plain: Copy + Default {}
macro_rules! plain {
    ($($number:ty)*) => {$(
        // SAFETY: it is a primitive number.
        unsafe impl Plain for $number {}
    )*};
}
plain!(u8 i32 u32 i64 u64 f32);

impl Driver {
    pub fn start() -> Result<Self, Problem> {
        let library = Library::open(LIBRARY, Api::Driver).map_err(|why| {
            Problem::Unavailable(format!("the NVIDIA driver's library did not load ({why})"))
        })?;
        // SAFETY: it takes no pointer.
        unsafe { call!(library, sys::cuInit(0)) }?;
        Ok(Self(library))
    }

    pub fn cards(self) -> Result<Vec<Card>, Problem> {
        let mut count: c_int = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self.0, sys::cuDeviceGetCount(&raw mut count)) }?;
        (0..count.unsigned_abs()).map(|ordinal| self.card(ordinal)).collect()
    }

    fn card(self, ordinal: u32) -> Result<Card, Problem> {
        let (device, mut name, mut bus) = (self.handle(ordinal)?, [0u8; 256], [0u8; 32]);
        // SAFETY: each buffer is longer than the length given for it.
        unsafe {
            call!(self.0, sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(self.0, sys::cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 31, device))?;
        }
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        Ok(Card { ordinal, name: text(&name).into(), pci_bus_id: text(&bus).into() })
    }

    fn handle(self, ordinal: u32) -> Result<sys::CUdevice, Problem> {
        let mut device = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self.0, sys::cuDeviceGet(&raw mut device, ordinal as c_int)) }?;
        Ok(device)
    }
}

impl Device {
    /// Opens the GPU that CUDA calls `ordinal`. Use one GPU on a thread.
    pub fn open(ordinal: u32) -> Result<Self, Problem> {
        let driver = Driver::start()?;
        let (handle, mut context) = (driver.handle(ordinal)?, null_mut());
        // SAFETY: the first call fills in the context that the second takes.
        unsafe {
            call!(driver.0, sys::cuDevicePrimaryCtxRetain(&raw mut context, handle))?;
            call!(driver.0, sys::cuCtxSetCurrent(context))?;
        }
        Ok(Self { driver, handle, this_thread_only: PhantomData })
    }

    /// The newest CUDA that the driver supports: 13000 is 13.0.
    pub fn cuda_version(&self) -> Result<u32, Problem> {
        let mut version: c_int = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self.driver.0, sys::cuDriverGetVersion(&raw mut version)) }?;
        Ok(version.unsigned_abs())
    }

    pub fn attribute(&self, which: Attribute) -> Result<u32, Problem> {
        let (library, mut value) = (self.driver.0, 0 as c_int);
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(library, sys::cuDeviceGetAttribute(&raw mut value, which, self.handle)) }?;
        Ok(value.unsigned_abs())
    }

    pub fn capability(&self) -> Result<(u32, u32), Problem> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((major, self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    pub fn multiprocessors(&self) -> Result<u32, Problem> {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Result<(usize, usize), Problem> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { call!(self.driver.0, sys::cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok((free, total))
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer<'_>, Problem> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self.driver.0, sys::cuMemAlloc_v2(&raw mut address, bytes.max(1))) }?;
        Ok(Buffer { device: self, address, bytes })
    }

    /// A new buffer that holds `values`.
    pub fn upload<T: Plain>(&self, values: &[T]) -> Result<Buffer<'_>, Problem> {
        let buffer = self.allocate(size_of_val(values))?;
        let (to, from) = (buffer.address, values.as_ptr().cast());
        // SAFETY: the buffer and the slice are of one size.
        unsafe { call!(self.driver.0, sys::cuMemcpyHtoD_v2(to, from, buffer.bytes)) }?;
        Ok(buffer)
    }

    /// Compiles PTX text for this GPU.
    pub fn load(&self, ptx: &str) -> Result<Module<'_>, Problem> {
        let (ptx, mut handle) = (c_string(ptx)?, null_mut());
        let image = ptx.as_ptr().cast();
        // SAFETY: the image is text that ends in a NUL.
        unsafe { call!(self.driver.0, sys::cuModuleLoadData(&raw mut handle, image)) }?;
        Ok(Module { device: self, handle })
    }

    /// Waits for all work on the GPU.
    pub fn synchronize(&self) -> Result<(), Problem> {
        let (library, name) = (self.driver.0, "cuCtxSynchronize");
        // SAFETY: the function takes nothing and returns a status.
        let code = unsafe { library.function::<unsafe extern "C" fn() -> u32>(name)?() };
        library.status(name, code)
    }
}

impl Buffer<'_> {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The first `count` values, or all if there are fewer. Waits for earlier launches.
    pub fn download<T: Plain>(&self, count: usize) -> Result<Vec<T>, Problem> {
        let mut values = vec![T::default(); count.min(self.bytes / size_of::<T>())];
        let (bytes, to) = (size_of_val(&values[..]), values.as_mut_ptr().cast());
        // SAFETY: both sides hold that many bytes, and any bits make a `T`.
        unsafe { call!(self.device.driver.0, sys::cuMemcpyDtoH_v2(to, self.address, bytes)) }?;
        Ok(values)
    }

    /// A copy, made on the GPU.
    pub fn duplicate(&self) -> Result<Self, Problem> {
        let (library, copy) = (self.device.driver.0, self.device.allocate(self.bytes)?);
        // SAFETY: both buffers are of that size.
        unsafe { call!(library, sys::cuMemcpyDtoD_v2(copy.address, self.address, self.bytes)) }?;
        Ok(copy)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the address is ours. A failure is an echo of one that a later call returns too.
        let _ = unsafe { call!(self.device.driver.0, sys::cuMemFree_v2(self.address)) };
    }
}

impl Module<'_> {
    /// Starts a kernel on the default stream, and does not wait for it.
    ///
    /// Each argument is a device address or an integer of up to 64 bits: the driver takes as many
    /// low bytes as the parameter has. The kernel must have no wider parameter, and at most 32.
    pub fn launch(
        &self,
        kernel: &str,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<(), Problem> {
        let (library, name, mut function) = (self.device.driver.0, c_string(kernel)?, null_mut());
        let mut values = arguments.to_vec();
        values.resize(MOST_ARGUMENTS.max(arguments.len()), 0);
        let mut slots: Vec<*mut c_void> = values.iter_mut().map(|v| (&raw mut *v).cast()).collect();
        let (slots, stream, extra) = (slots.as_mut_ptr(), null_mut(), null_mut());
        // SAFETY: the name ends in a NUL, and every slot that the driver reads points at 8 live
        // bytes. A kernel cannot reach this process's own memory through addresses of buffers.
        unsafe {
            call!(
                library,
                sys::cuModuleGetFunction(&raw mut function, self.handle, name.as_ptr())
            )?;
            call!(
                library,
                sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, slots, extra)
            )
        }
    }
}

fn c_string(text: &str) -> Result<CString, Problem> {
    CString::new(text).map_err(|error| Problem::Unavailable(error.to_string()))
}
