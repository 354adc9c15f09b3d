// A __device__ pointer is assigned on the host, which leaves the GPU's copy null.
#include "common.cuh"

__device__ float* lookup;
__global__ void apply(float* out) { out[blockIdx.x * blockDim.x + threadIdx.x] = lookup[threadIdx.x]; }

int main() {
  float* out;
  CHECK(cudaMalloc(&out, (1 << 20) * sizeof(float)));
  CHECK(cudaMalloc(&lookup, 256 * sizeof(float)));
  apply<<<4096, 256>>>(out);
  CHECK(cudaDeviceSynchronize());
}
