// Nothing is wrong here: kernels wait, for at most 0.2 s, for later ones on other streams.
#include "common.cuh"

__global__ void meet(int* arrived, int expected, int* timeouts) {
  atomicAdd(arrived, 1);
  for (int i = 0; i < 20000 && atomicAdd(arrived, 0) < expected; i++) __nanosleep(10000);
  if (atomicAdd(arrived, 0) < expected) atomicAdd(timeouts, 1);
}

int main() {
  cudaStream_t streams[24];
  int *counts, timeouts;
  CHECK(cudaMalloc(&counts, 8));
  CHECK(cudaMemset(counts, 0, 8));
  for (auto& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (int round = 1; round <= 10; round++) {
    CHECK(cudaDeviceSynchronize());
    for (auto stream : streams) meet<<<1, 1, 0, stream>>>(counts, 24 * round, counts + 1);
  }
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&timeouts, counts + 1, 4, cudaMemcpyDeviceToHost));
  printf("[%d timeouts]\n", timeouts);
}
