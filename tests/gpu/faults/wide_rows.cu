// A row's offset is worked out in an int, and the last batch has more than 2^31 elements.
#include "common.cuh"

__global__ void clear_rows(char* data, int width) {
  int start = blockIdx.x * width;
  data[start + (int)threadIdx.x] = 0;
}

int main() {
  const int width = 1 << 16;
  char* data;
  CHECK(cudaMalloc(&data, 40000UL * width));
  for (int rows = 10000; rows <= 40000; rows += 10000) clear_rows<<<rows, 64>>>(data, width);
  CHECK(cudaDeviceSynchronize());
}
