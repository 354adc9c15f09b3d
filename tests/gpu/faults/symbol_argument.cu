// A __device__ array is passed to a kernel by its name, which on the host is the address of a placeholder.
#include "common.cuh"

__device__ float gains[256];
__global__ void amplify(float* signal, const float* by) { signal[threadIdx.x] *= by[threadIdx.x]; }

int main() {
  float host[256] = {2}, *signal;
  CHECK(cudaMalloc(&signal, sizeof host));
  CHECK(cudaMemcpyToSymbol(gains, host, sizeof host));
  amplify<<<1, 256>>>(signal, gains);
  CHECK(cudaMemcpy(host, signal, sizeof host, cudaMemcpyDeviceToHost));
}
