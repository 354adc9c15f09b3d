// A structure is copied to the GPU before its array has been allocated.
#include "common.cuh"

struct Layer {
  int width;
  float *weights, *biases;
};

__global__ void apply(const Layer* layer, float* values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = values[i] * layer->weights[i % layer->width] + layer->biases[i % layer->width];
}

int main() {
  Layer layer{64}, *on_gpu;
  float* values;
  CHECK(cudaMalloc(&values, (1 << 20) * sizeof(float)));
  CHECK(cudaMalloc(&on_gpu, sizeof layer));
  CHECK(cudaMalloc(&layer.weights, 64 * sizeof(float)));
  CHECK(cudaMemcpy(on_gpu, &layer, sizeof layer, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&layer.biases, 64 * sizeof(float)));
  apply<<<4096, 256>>>(on_gpu, values);
  CHECK(cudaDeviceSynchronize());
}
