// A tile grows past 48 KiB of dynamic shared memory, and the kernel never opted in to more.
#include "common.cuh"

__global__ void stage_tile(float* out) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[127 - threadIdx.x];
}

int main() {
  float* out;
  CHECK(cudaMalloc(&out, 512));
  for (int side = 32; side <= 128; side *= 2) stage_tile<<<4, 128, side * side * sizeof(float)>>>(out);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGetLastError());
}
