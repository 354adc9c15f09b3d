// A kernel is given its buffer's size in bytes where it wants a count of floats.
#include "common.cuh"

__global__ void scale(float* values, size_t n, float by) {
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i < n) values[i] *= by;
}

int main() {
  const size_t n = 1 << 22, bytes = n * sizeof(float);
  float* values;
  CHECK(cudaMalloc(&values, bytes));
  scale<<<n / 256, 256>>>(values, n, 2);
  scale<<<bytes / 256, 256>>>(values, bytes, 2);
  CHECK(cudaDeviceSynchronize());
}
