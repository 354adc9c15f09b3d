// A kernel is given mapped host memory that has been freed.
#include "common.cuh"

__global__ void report(int* progress, int step) { *progress = step; }

int main() {
  int* progress;
  CHECK(cudaHostAlloc(&progress, 8 << 20, cudaHostAllocMapped));
  for (int step = 0; step < 4; step++) report<<<1, 1>>>(progress, step);
  CHECK(cudaFreeHost(progress));
  report<<<1, 1>>>(progress, -1);
  CHECK(cudaDeviceSynchronize());
}
