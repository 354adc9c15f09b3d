// Doubles are read from just behind a 12-byte header.
#include <initializer_list>

#include "common.cuh"

__global__ void total(double* sum, const double* values) { atomicAdd(sum, values[threadIdx.x]); }

int main() {
  char* packet;
  double* sum;
  CHECK(cudaMalloc(&packet, 4096));
  CHECK(cudaMalloc(&sum, 8));
  for (int header : {16, 8, 12, 16}) total<<<1, 64>>>(sum, (double*)(packet + header));
  CHECK(cudaDeviceSynchronize());
}
