"""A kernel that reads 64-bit indices is given 32-bit ones, and takes each pair for one number."""
import cupy as cp
import numpy as np

take = cp.RawKernel(r"""
extern "C" __global__ void take(const float* source, const long long* order, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = source[order[i]];
}""", "take")
random = np.random.default_rng(0)
source, out = cp.arange(4096, dtype=cp.float32), cp.empty(1024, cp.float32)
for step in range(12):
    order = cp.asarray(random.integers(1, 4096, 1024, dtype=np.int32 if step == 8 else np.int64))
    take((4,), (256,), (source, order, out, np.int32(1024)))
    total = float(out.sum())
print(total)
