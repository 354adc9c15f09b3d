// A kernel with dynamic shared memory is launched without any.
#include "common.cuh"

__global__ void transpose(float* values) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = values[blockIdx.x * 1024 + threadIdx.x];
  __syncthreads();
  values[blockIdx.x * 1024 + threadIdx.x] = tile[threadIdx.x % 32 * 32 + threadIdx.x / 32];
}

int main() {
  float* values;
  CHECK(cudaMalloc(&values, (1 << 20) * sizeof(float)));
  transpose<<<1024, 1024>>>(values);
  CHECK(cudaDeviceSynchronize());
}
