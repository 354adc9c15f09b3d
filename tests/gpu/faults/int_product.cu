// A buffer's size is worked out in 32 bits and wraps, so the buffer is far smaller than the kernel's range.
#include "common.cuh"

__global__ void clear(float* volume, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) volume[i] = 0;
}

int main(int arguments, char**) {
  unsigned side = 1024 + arguments, width = sizeof(float);
  float* volume;
  CHECK(cudaMalloc(&volume, side * side * side * width));
  clear<<<1024, 256>>>(volume, (size_t)side * side * side);
  CHECK(cudaDeviceSynchronize());
}
