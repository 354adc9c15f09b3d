// An address is kept in a 32-bit handle, and loses its upper half.
#include "common.cuh"

__global__ void square(float* values) { values[threadIdx.x] *= values[threadIdx.x]; }

int main() {
  float* values;
  CHECK(cudaMalloc(&values, 256 * sizeof(float)));
  unsigned handle = (size_t)values;
  square<<<1, 256>>>((float*)(size_t)handle);
  CHECK(cudaDeviceSynchronize());
}
