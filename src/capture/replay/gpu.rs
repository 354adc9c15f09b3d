//! The driver calls that a replay makes. Whatever they create lasts until the process ends.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::format::{MOST_PARAMETER_BYTES, Replay};
use crate::capture::check::driver::Device;
use crate::capture::check::ffi::{Library, call};
use crate::evidence::check::{Api, Problem};

/// Dynamic shared memory and clusters beyond these sizes must be asked for.
const DEFAULT_SHARED: u32 = 32 << 10;
const PORTABLE_CLUSTER: u64 = 8;

pub struct Gpu {
    device: Device,
    driver: Library,
    location: sys::CUmemLocation,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    module: sys::CUmodule,
    function: sys::CUfunction,
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Self, Problem> {
        let device = Device::open(ordinal)?;
        let driver = Library::open("libcuda.so.1", Api::Driver).map_err(Problem::Unavailable)?;
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        Ok(Self { device, driver, location: sys::CUmemLocation { type_, id: ordinal as c_int } })
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: self.location,
            // SAFETY: zero is a value of every field, and cuda.h asks for it in the others.
            ..unsafe { std::mem::zeroed() }
        }
    }

    /// The unit in which memory is mapped.
    pub fn page(&self) -> Result<u64, Problem> {
        let (mut size, properties) = (0, self.properties());
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (size_at, properties) = (&raw mut size, &raw const properties);
        // SAFETY: both pointers are to live values.
        unsafe {
            call!(self.driver, sys::cuMemGetAllocationGranularity(size_at, properties, least))
        }?;
        Ok(size.max(1) as u64)
    }

    /// Reserves addresses, at `hint` if the driver agrees, and gives the first.
    pub fn reserve(&self, size: u64, hint: u64) -> Result<u64, Problem> {
        let (mut start, size) = (0, size as usize);
        // SAFETY: the pointer is to a live integer. A hint displaces nothing.
        unsafe { call!(self.driver, sys::cuMemAddressReserve(&raw mut start, size, 0, hint, 0)) }?;
        Ok(start)
    }

    pub fn release(&self, start: u64, size: u64) {
        // SAFETY: it takes no pointer. If it fails, some addresses stay unused.
        let _ = unsafe { call!(self.driver, sys::cuMemAddressFree(start, size as usize)) };
    }

    /// Puts memory behind reserved addresses.
    pub fn map(&self, start: u64, size: u64) -> Result<(), Problem> {
        let (mut handle, properties, size) = (0, self.properties(), size as usize);
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.location, flags };
        // SAFETY: the pointers are to live values, and the driver checks the addresses.
        unsafe {
            call!(self.driver, sys::cuMemCreate(&raw mut handle, size, &raw const properties, 0))?;
            call!(self.driver, sys::cuMemMap(start, size, 0, handle, 0))?;
            call!(self.driver, sys::cuMemSetAccess(start, size, &raw const access, 1))
        }
    }

    pub fn allocate(&self, size: u64) -> Result<u64, Problem> {
        Ok(std::mem::ManuallyDrop::new(self.device.allocate(size as usize)?).address())
    }

    /// Sets the size of the heap that `malloc` uses in kernels. None of them may have run yet.
    pub fn set_heap(&self, size: u64) -> Result<(), Problem> {
        let heap = sys::CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE;
        // SAFETY: it takes no pointer.
        unsafe { call!(self.driver, sys::cuCtxSetLimit(heap, size as usize)) }
    }

    /// Whether kernels can read ordinary host memory, through HMM or ATS.
    pub fn reads_host_memory(&self) -> bool {
        let pageable = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS;
        self.device.attribute(pageable).is_ok_and(|can| can != 0)
    }

    pub fn clear(&self, start: u64, size: u64) -> Result<(), Problem> {
        // SAFETY: it takes no pointer, and the driver checks the addresses.
        unsafe { call!(self.driver, sys::cuMemsetD8_v2(start, 0, size as usize)) }
    }

    pub fn write(&self, start: u64, bytes: &[u8]) -> Result<(), Problem> {
        let from = bytes.as_ptr().cast();
        // SAFETY: the length is the slice's, and the driver checks the addresses.
        unsafe { call!(self.driver, sys::cuMemcpyHtoD_v2(start, from, bytes.len())) }
    }

    pub fn copy(&self, to: u64, from: u64, size: u64) -> Result<(), Problem> {
        // SAFETY: it takes no pointer, and the driver checks the addresses.
        unsafe { call!(self.driver, sys::cuMemcpyDtoD_v2(to, from, size as usize)) }
    }

    /// Loads a fatbin, a cubin or PTX text, and finds a kernel in it.
    pub fn load(&self, image: &[u8], name: &CStr) -> Result<Kernel, Problem> {
        // Headers need the alignment, and text needs a NUL.
        let mut words = vec![0u128; image.len() / 16 + 1];
        for (word, bytes) in words.iter_mut().zip(image.chunks(16)) {
            *word = u128::from_le_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0)));
        }
        // With lazy loading the driver may read it later.
        let image = words.leak().as_ptr().cast();
        let mut module = null_mut();
        // SAFETY: the pointers are to live values. The driver trusts an image's own headers: to
        // replay a folder is to run its code.
        unsafe { call!(self.driver, sys::cuModuleLoadData(&raw mut module, image)) }?;
        self.beside(Kernel { module, function: null_mut() }, name)
    }

    /// Finds a kernel in the module of another.
    pub fn beside(&self, Kernel { module, .. }: Kernel, name: &CStr) -> Result<Kernel, Problem> {
        let (mut function, name) = (null_mut(), name.as_ptr());
        // SAFETY: the pointers are to live values.
        unsafe { call!(self.driver, sys::cuModuleGetFunction(&raw mut function, module, name)) }?;
        Ok(Kernel { module, function })
    }

    /// The address of a variable of the kernel's module.
    pub fn global(&self, kernel: Kernel, name: &CStr) -> Result<u64, Problem> {
        let (mut address, mut size) = (0, 0);
        let (address_at, size_at, name) = (&raw mut address, &raw mut size, name.as_ptr());
        // SAFETY: the pointers are to live values.
        unsafe {
            call!(self.driver, sys::cuModuleGetGlobal_v2(address_at, size_at, kernel.module, name))
        }?;
        Ok(address)
    }

    /// Starts the kernel with these bytes for its parameters.
    pub fn launch(&self, kernel: Kernel, replay: &Replay, bytes: &[u8]) -> Result<(), Problem> {
        self.permit(kernel, replay);
        // The kernel decides how many slots the driver reads, and how much at each.
        let mut buffer = bytes.to_vec();
        buffer.resize(2 * MOST_PARAMETER_BYTES, 0);
        let (start, mut size) = (buffer.as_mut_ptr(), bytes.len());
        let offsets = replay.offsets.iter().copied().chain(std::iter::repeat(0));
        let slot = |offset| start.wrapping_add(offset as usize).cast::<c_void>();
        let mut slots: Vec<_> = offsets.take(MOST_PARAMETER_BYTES).map(slot).collect();
        let key = std::ptr::without_provenance_mut;
        let mut packed = [key(1), start.cast(), key(2), (&raw mut size).cast(), null_mut()];
        let (slots, extra) = match replay.offsets.is_empty() && size > 0 {
            true => (null_mut(), packed.as_mut_ptr()),
            false => (slots.as_mut_ptr(), null_mut()),
        };
        let ([x, y, z], [u, v, w], shared) = (replay.grid, replay.block, replay.shared);
        let (function, stream, mut attributes) = (kernel.function, null_mut(), attributes(replay));
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: u,
            blockDimY: v,
            blockDimZ: w,
            sharedMemBytes: shared,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: no kernel has more or longer parameters than the slots and the buffer allow for.
        unsafe {
            if !attributes.is_empty() {
                let config = &raw const config;
                return call!(self.driver, sys::cuLaunchKernelEx(config, function, slots, extra));
            }
            call!(
                self.driver,
                sys::cuLaunchKernel(function, x, y, z, u, v, w, shared, stream, slots, extra)
            )
        }
    }

    /// A refusal here shows as the launch's own error.
    fn permit(&self, kernel: Kernel, replay: &Replay) {
        let set = |attribute, value: u32| {
            // SAFETY: it takes only the driver's own handle.
            let _ = unsafe {
                call!(self.driver, sys::cuFuncSetAttribute(kernel.function, attribute, value as _))
            };
        };
        if replay.shared > DEFAULT_SHARED {
            set(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, replay.shared);
        }
        let sides = replay.cluster.iter().flatten();
        if sides.fold(1u64, |blocks, &side| blocks.saturating_mul(side.into())) > PORTABLE_CLUSTER {
            set(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
        }
    }

    pub fn synchronize(&self) -> Result<(), Problem> {
        self.device.synchronize()
    }
}

fn attributes(replay: &Replay) -> Vec<sys::CUlaunchAttribute> {
    use sys::CUlaunchAttributeID as Id;
    let attribute = |id, numbers: [u32; 3]| {
        let bytes = numbers.map(u32::to_le_bytes);
        let byte = |at| *bytes.as_flattened().get(at).unwrap_or(&0) as _;
        let value = sys::CUlaunchAttributeValue { pad: std::array::from_fn(byte) };
        sys::CUlaunchAttribute { id, pad: [0; 4], value }
    };
    let cluster = replay.cluster.map(|size| (Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, size));
    let together = replay.cooperative.then_some((Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]));
    cluster.into_iter().chain(together).map(|(id, numbers)| attribute(id, numbers)).collect()
}
