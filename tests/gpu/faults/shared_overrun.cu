// A kernel indexes its shared memory by a width that outgrows it.
#include <initializer_list>

#include "common.cuh"

__global__ void transpose(float* out, int width) {
  __shared__ float tile[32 * 32];
  tile[threadIdx.x * width] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

int main() {
  float* out;
  CHECK(cudaMalloc(&out, 4096));
  for (int width : {8, 16, 32, 4096, 32}) transpose<<<1, 32>>>(out, width);
  CHECK(cudaDeviceSynchronize());
}
