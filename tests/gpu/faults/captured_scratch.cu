// A captured graph keeps the address of a scratch buffer that is later replaced.
#include "common.cuh"

__global__ void embed(float* x) { x[threadIdx.x] += 1; }
__global__ void mix(float* x, float* scratch) { scratch[threadIdx.x] = x[threadIdx.x]; }

int main() {
  float *x, *scratch, *larger;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaMalloc(&x, 1024));
  CHECK(cudaMalloc(&scratch, 32 << 20));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  embed<<<1, 256, 0, stream>>>(x);
  mix<<<1, 256, 0, stream>>>(x, scratch);
  embed<<<1, 256, 0, stream>>>(x);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  for (int step = 0; step < 30; step++) {
    if (step == 20) {
      CHECK(cudaMalloc(&larger, 64 << 20));
      CHECK(cudaFree(scratch));
    }
    CHECK(cudaGraphLaunch(executable, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
}
