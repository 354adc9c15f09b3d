"""Indices that were rounded but never cast are floats, and a CuPy kernel reads them as integers."""
import cupy as cp
import numpy as np

count = cp.RawKernel(r"""
extern "C" __global__ void count(const int* bins, int* histogram) {
  atomicAdd(histogram + bins[blockIdx.x * blockDim.x + threadIdx.x], 1);
}""", "count")
histogram = cp.zeros(100, cp.int32)
bins = cp.asarray(np.floor(np.random.default_rng(0).uniform(1, 100, 2048)).astype(np.float32))
count((8,), (256,), (bins, histogram))
print(int(histogram.sum()))
