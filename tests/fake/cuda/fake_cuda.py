"""Drives the fake libcuda from Python, reaching it as libcudart does: dlopen, one dlsym, then cuGetProcAddress_v2.

    gpu = Gpu()
    gpu.launch("touch", gpu.alloc(4))
    gpu.launch("fault", c_int(710))
    gpu.synchronize()  # raises CudaError

The kernels are those of fake.h. `call` reaches any other driver function by its base name.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

# The version whose signatures the calls below use.
ABI_VERSION = 12000


class CudaError(RuntimeError):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"CUDA error: {text}")
        self.code = code


class Gpu:
    """A device's primary context, current on the thread that made it, with the ready-made kernels loaded."""

    def __init__(self, device: int = 0, per_thread_stream: bool = False) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self._lookup_flags = c_uint64(2 if per_thread_stream else 0)
        self._functions: dict[str, Any] = {}
        self._kernels: dict[str, c_void_p] = {}
        self.context, self._module = c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), device)
        self.make_current()
        self.library.fakeKernels.restype = c_void_p
        self.call("cuModuleLoadData", byref(self._module), c_void_p(self.library.fakeKernels()))

    def function(self, name: str) -> Any:
        if name not in self._functions:
            address = c_void_p()
            self.library.cuGetProcAddress_v2(name.encode(), byref(address), ABI_VERSION, self._lookup_flags, None)
            if not address.value:
                raise LookupError(f"the driver has no {name}")
            self._functions[name] = ctypes.CFUNCTYPE(c_int)(address.value)
        return self._functions[name]

    def call(self, name: str, *arguments: Any) -> None:
        """Arguments wider than an int must be ctypes values."""
        code = self.function(name)(*arguments)
        if code:
            text = c_char_p()
            self.function("cuGetErrorString")(code, byref(text))
            raise CudaError(code, (text.value or b"unknown error").decode())

    def make_current(self) -> None:
        self.call("cuCtxSetCurrent", self.context)

    def launch(self, kernel: str, *parameters: Any, stream: c_void_p | None = None, threads: int = 1) -> None:
        """Parameters are ctypes values; pass a flag as `ctypes.pointer(flag)`."""
        if kernel not in self._kernels:
            handle = c_void_p()
            self.call("cuModuleGetFunction", byref(handle), self._module, kernel.encode())
            self._kernels[kernel] = handle
        addresses = (c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
        self.call("cuLaunchKernel", self._kernels[kernel], 1, 1, 1, threads, 1, 1, 0, stream, addresses, None)

    def alloc(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc", byref(address), c_size_t(size))
        return address

    def free(self, address: c_uint64) -> None:
        self.call("cuMemFree", address)

    def stream(self, blocking: bool = False) -> c_void_p:
        handle = c_void_p()
        self.call("cuStreamCreate", byref(handle), 0 if blocking else 1)
        return handle

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")
