// A pitch in bytes is used as a stride in floats.
#include "common.cuh"

__global__ void fill(float* image, size_t pitch, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  if (x < width) image[blockIdx.y * pitch + x] = 1;
}

int main() {
  const int width = 1920, height = 1080;
  float* image;
  size_t pitch;
  CHECK(cudaMallocPitch(&image, &pitch, width * sizeof(float), height));
  fill<<<dim3(8, height), 256>>>(image, pitch, width);
  CHECK(cudaDeviceSynchronize());
}
