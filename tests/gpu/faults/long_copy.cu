// A copy's size is counted in bytes twice over, so it runs past the buffer on the GPU.
#include <vector>

#include "common.cuh"

int main() {
  const size_t bytes = 1000 * sizeof(float);
  std::vector<float> on_host(8000);
  float* on_gpu;
  CHECK(cudaMalloc(&on_gpu, bytes));
  CHECK(cudaMemcpy(on_gpu, on_host.data(), bytes, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(on_host.data(), on_gpu, bytes * sizeof(float), cudaMemcpyDeviceToHost));
}
