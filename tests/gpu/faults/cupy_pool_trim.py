"""A kernel keeps the raw address of a CuPy array that is dropped before the pool is trimmed."""
import cupy as cp

halve = cp.RawKernel(r"""
extern "C" __global__ void halve(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 0.5f; }""", "halve")
total = cp.zeros(1, cp.float32)
address = cp.ones(1 << 22, cp.float32).data.ptr
for step in range(6):
    if step == 4:
        cp.get_default_memory_pool().free_all_blocks()
    halve((1 << 14,), (256,), (address,))
    print(float(total[0]))
