// Doubles are carved out of shared memory behind an odd number of ints.
#include "common.cuh"

__global__ void rank_scores(double* scores, int count) {
  extern __shared__ int ranks[];
  double* copies = (double*)(ranks + count);
  ranks[threadIdx.x] = threadIdx.x;
  copies[threadIdx.x] = scores[threadIdx.x];
  __syncthreads();
  scores[threadIdx.x] = copies[ranks[count - 1 - threadIdx.x]];
}

int main() {
  double* scores;
  CHECK(cudaMalloc(&scores, 256 * sizeof(double)));
  for (int count : {64, 100, 37}) rank_scores<<<1, count, count * 12>>>(scores, count);
  CHECK(cudaDeviceSynchronize());
}
