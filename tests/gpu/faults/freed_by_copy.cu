// A class that frees in its destructor is passed to a kernel by value, so the first launch frees its array.
#include "common.cuh"

struct Grid {
  float* cells;
  int size;
  explicit Grid(int n) : size(n) { CHECK(cudaMalloc(&cells, n * sizeof(float))); }
  ~Grid() { cudaFree(cells); }
};

__global__ void relax(Grid grid) { grid.cells[blockIdx.x * blockDim.x + threadIdx.x] *= 0.5f; }

int main() {
  Grid grid(1 << 22);
  for (int step = 0; step < 3; step++) relax<<<grid.size / 256, 256>>>(grid);
  CHECK(cudaDeviceSynchronize());
}
