"""Just enough of a GPU framework for `gpudiag demo`, with nothing but the driver."""

import ctypes
from ctypes import byref, c_char_p, c_float, c_size_t, c_uint64, c_void_p
from pathlib import Path


class Gpu:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, self.module = c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", byref(self.module), Path(__file__).with_name("demo.ptx").read_bytes())

    def call(self, name: str, *arguments: object) -> None:
        if code := self.driver[name](*arguments):
            text = c_char_p()
            self.driver.cuGetErrorString(code, byref(text))
            raise RuntimeError(f"CUDA error: {(text.value or b'unknown error').decode()}")

    def allocate(self, floats: int) -> int:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(4 * floats))
        return address.value

    def launch(self, name: str, *parameters: int) -> None:
        kernel, words = c_void_p(), [c_uint64(parameter) for parameter in parameters]
        self.call("cuModuleGetFunction", byref(kernel), self.module, name.encode())
        addresses = (c_void_p * len(words))(*map(ctypes.addressof, words))
        self.call("cuLaunchKernel", kernel, 1, 1, 1, 64, 1, 1, 0, None, addresses, None)

    def read(self, address: int) -> float:
        value = c_float()
        self.call("cuMemcpyDtoH_v2", byref(value), c_uint64(address), c_size_t(4))
        return value.value
