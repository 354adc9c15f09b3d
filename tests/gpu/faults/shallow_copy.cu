// A structure is copied to the GPU, but the array that it points to is not.
#include <vector>
#include "common.cuh"

struct Mesh {
  int count;
  float scale;
  float* heights;
};

__global__ void clear(float* out) { out[threadIdx.x] = 0; }
__global__ void raise_mesh(const Mesh* mesh, float* out) {
  if (threadIdx.x < mesh->count) out[threadIdx.x] = mesh->heights[threadIdx.x] * mesh->scale;
}

int main() {
  std::vector<float> heights(256, 1);
  Mesh mesh{256, 2, heights.data()}, *on_gpu;
  float* out;
  CHECK(cudaMalloc(&on_gpu, sizeof mesh));
  CHECK(cudaMalloc(&out, 256 * sizeof(float)));
  CHECK(cudaMemcpy(on_gpu, &mesh, sizeof mesh, cudaMemcpyHostToDevice));
  clear<<<1, 256>>>(out);
  raise_mesh<<<1, 256>>>(on_gpu, out);
  CHECK(cudaMemcpy(heights.data(), out, 256 * sizeof(float), cudaMemcpyDeviceToHost));
}
