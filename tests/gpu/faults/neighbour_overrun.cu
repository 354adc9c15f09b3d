// A kernel rounds its grid up and writes into the next allocation; a later gather dies of it.
#include "common.cuh"

__global__ void number(int* order) { order[threadIdx.x] = 255 - threadIdx.x; }
__global__ void reset(float* weights) { weights[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
__global__ void halve(float* x) { x[threadIdx.x] /= 2; }
__global__ void permute(float* out, const float* in, const int* order) { out[threadIdx.x] = in[order[threadIdx.x]]; }

int main() {
  float *weights, *in, *out;
  int* order;
  CHECK(cudaMalloc(&weights, 1152 * 4));
  CHECK(cudaMalloc(&order, 256 * 4));
  CHECK(cudaMalloc(&in, 4 << 20));
  CHECK(cudaMalloc(&out, 4 << 20));
  for (int step = 0; step < 300; step++) {
    int count = step == 217 ? 1152 : 1024;
    number<<<1, 256>>>(order);
    reset<<<(count + 1023) / 1024, 1024>>>(weights);
    for (int layer = 0; layer < 30; layer++) halve<<<1, 256>>>(in);
    permute<<<1, 256>>>(out, in, order);
  }
  CHECK(cudaDeviceSynchronize());
}
