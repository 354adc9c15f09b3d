// Threads allocate scratch space with malloc, which returns null once the 8 MiB heap is used up.
#include "common.cuh"

__global__ void smooth(float* out, int width) {
  volatile float* scratch = (float*)malloc(width * sizeof(float));
  for (int i = 0; i < width; i++) scratch[i] = i;
  out[blockIdx.x * blockDim.x + threadIdx.x] = scratch[width / 2];
  __syncthreads();
  free((void*)scratch);
}

int main() {
  float* out;
  CHECK(cudaMalloc(&out, 1024 * sizeof(float)));
  for (int width : {16, 64, 256, 16384}) {
    smooth<<<4, 256>>>(out, width);
    CHECK(cudaDeviceSynchronize());
  }
}
