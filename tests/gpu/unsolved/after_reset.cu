// A helper resets the device, and a buffer from before is used afterwards.
#include "common.cuh"

__global__ void count_up(int* counts) { counts[threadIdx.x]++; }

void finish_phase() { CHECK(cudaDeviceReset()); }

int main() {
  int* counts;
  CHECK(cudaMalloc(&counts, 64 << 20));
  count_up<<<1, 256>>>(counts);
  CHECK(cudaDeviceSynchronize());
  finish_phase();
  count_up<<<1, 256>>>(counts);
  CHECK(cudaDeviceSynchronize());
}
