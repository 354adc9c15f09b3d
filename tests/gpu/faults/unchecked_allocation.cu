// An allocation fails unchecked, and its null pointer reaches a kernel much later.
#include "common.cuh"

__global__ void warm(float* x) { x[threadIdx.x] = 0; }
__global__ void histogram(int* bins, const float* x) { atomicAdd(bins + (int)x[threadIdx.x], 1); }

int main() {
  float* x;
  int* bins = nullptr;
  CHECK(cudaMalloc(&x, 1024));
  cudaMalloc(&bins, size_t{1} << 44);
  for (int step = 0; step < 200; step++) warm<<<1, 256>>>(x);
  histogram<<<1, 256>>>(bins, x);
  for (int step = 0; step < 20; step++) warm<<<1, 256>>>(x);
  CHECK(cudaDeviceSynchronize());
}
