"""A table of chunks for a CuPy kernel holds the addresses of NumPy arrays."""
import cupy as cp
import numpy as np

add_chunks = cp.RawKernel(r"""
extern "C" __global__ void add_chunks(const float* const* chunks, float* out) {
  atomicAdd(out + threadIdx.x, chunks[blockIdx.x][threadIdx.x]);
}""", "add_chunks")
chunks = [np.ones(1 << 18, np.float32) for _ in range(200)]
table = cp.asarray([chunk.ctypes.data for chunk in chunks], cp.uint64)
out = cp.zeros(256, cp.float32)
add_chunks((200,), (256,), (table, out))
print(float(out.sum()))
