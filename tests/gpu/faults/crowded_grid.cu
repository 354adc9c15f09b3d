// A cooperative launch has more blocks than can be on the GPU at once.
#include <cooperative_groups.h>
#include "common.cuh"

__global__ void two_phases(int* counter) {
  atomicAdd(counter, 1);
  cooperative_groups::this_grid().sync();
}

int main() {
  int* counter;
  CHECK(cudaMalloc(&counter, sizeof(int)));
  void* arguments[] = {&counter};
  for (int blocks : {16, 64, 8192}) CHECK(cudaLaunchCooperativeKernel((void*)two_phases, blocks, 256, arguments));
  CHECK(cudaDeviceSynchronize());
}
