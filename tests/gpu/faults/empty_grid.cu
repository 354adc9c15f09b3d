// An image with no detections makes a grid of no blocks.
#include "common.cuh"

__global__ void score_boxes(float* scores, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) scores[i] = i;
}

int main() {
  float* scores;
  CHECK(cudaMalloc(&scores, 1024 * sizeof(float)));
  for (int boxes : {300, 12, 700, 0, 45}) score_boxes<<<(boxes + 255) / 256, 256>>>(scores, boxes);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGetLastError());
}
