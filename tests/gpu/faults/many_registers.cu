// A kernel needs so many registers that a block of 1,024 threads does not fit on a multiprocessor.
#include "common.cuh"

__global__ void mix(double* values, int rounds) {
  double state[60];
  for (int i = 0; i < 60; i++) state[i] = values[threadIdx.x * 60 + i];
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < 60; i++) state[i] += state[(i + 1) % 60] * state[(i + 7) % 60];
  for (int i = 0; i < 60; i++) values[threadIdx.x * 60 + i] = state[i];
}

int main() {
  double* values;
  CHECK(cudaMalloc(&values, 1024 * 60 * sizeof(double)));
  for (int threads : {128, 256, 1024}) mix<<<1, threads>>>(values, 3);
  CHECK(cudaGetLastError());
}
