// A kernel is given a constant table from the host program's read-only data.
#include "common.cuh"

static const float TAPS[5] = {0.1f, 0.2f, 0.4f, 0.2f, 0.1f};

__global__ void blur(float* out, const float* in, const float* taps) {
  float sum = 0;
  for (int k = 0; k < 5; k++) sum += taps[k] * in[threadIdx.x + k];
  out[threadIdx.x] = sum;
}

int main() {
  float *in, *out;
  CHECK(cudaMalloc(&in, 260 * sizeof(float)));
  CHECK(cudaMalloc(&out, 256 * sizeof(float)));
  blur<<<1, 256>>>(out, in, TAPS);
  CHECK(cudaDeviceSynchronize());
}
