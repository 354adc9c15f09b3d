// Thirty-two streams take turns through events, and one of them goes out of bounds.
#include "common.cuh"

__global__ void prepare(float* x) { x[threadIdx.x] = 1; }
__global__ void shift(float* x, long long by) { x[threadIdx.x] += x[threadIdx.x + by]; }

int main() {
  cudaStream_t streams[32];
  cudaEvent_t done;
  float* x;
  CHECK(cudaMalloc(&x, 1 << 20));
  CHECK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  for (auto& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (int step = 0; step < 2000; step++) {
    cudaStream_t stream = streams[step % 32];
    cudaStreamWaitEvent(stream, done);
    prepare<<<1, 256, 0, stream>>>(x);
    shift<<<1, 256, 0, stream>>>(x, step == 1234 ? 1LL << 38 : 256);
    cudaEventRecord(done, stream);
  }
  CHECK(cudaDeviceSynchronize());
}
