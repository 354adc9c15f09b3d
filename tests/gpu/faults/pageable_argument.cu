// One call passes the host's copy of the weights in place of the GPU's.
#include <vector>

#include "common.cuh"

__global__ void weigh(float* out, const float* weights) { out[threadIdx.x] += weights[threadIdx.x]; }

int main() {
  std::vector<float> on_host(256, 1.f);
  float *out, *on_gpu;
  CHECK(cudaMalloc(&out, 1024));
  CHECK(cudaMalloc(&on_gpu, 1024));
  CHECK(cudaMemcpy(on_gpu, on_host.data(), 1024, cudaMemcpyHostToDevice));
  for (int step = 0; step < 40; step++) weigh<<<1, 256>>>(out, on_gpu);
  weigh<<<1, 256>>>(out, on_host.data());
  for (int step = 0; step < 40; step++) weigh<<<1, 256>>>(out, on_gpu);
  CHECK(cudaDeviceSynchronize());
}
