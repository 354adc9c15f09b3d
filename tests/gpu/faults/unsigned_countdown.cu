// A loop counts an unsigned index down until a sum is reached, and wraps below zero when it never is.
#include "common.cuh"

__global__ void suffix_sums(const float* values, float* sums, unsigned n) {
  float sum = 0;
  for (unsigned i = n - 1; sum < 1e9f; i--) sums[i] = sum += values[i];
}

int main() {
  float *values, *sums;
  CHECK(cudaMalloc(&values, 1000 * sizeof(float)));
  CHECK(cudaMalloc(&sums, 1000 * sizeof(float)));
  CHECK(cudaMemset(values, 0, 1000 * sizeof(float)));
  suffix_sums<<<1, 1>>>(values, sums, 1000);
  CHECK(cudaDeviceSynchronize());
}
