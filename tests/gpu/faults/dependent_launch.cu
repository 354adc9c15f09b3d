// A programmatic dependent launch starts early and faults while the innocent kernel ahead still runs.
#include "common.cuh"

__global__ void producer(float* x) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (int i = 0; i < 2000; i++) __nanosleep(10000);
  x[0] = 1;
}

__global__ void consumer(float* x, long long prefetch) {
  x[1] = x[prefetch];
  asm volatile("griddepcontrol.wait;");
}

int main() {
  float* x;
  cudaStream_t stream;
  CHECK(cudaMalloc(&x, 1024));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{dim3(1), dim3(1), 0, stream, &early, 1};
  for (long long step = 0; step < 8; step++) {
    producer<<<1, 1, 0, stream>>>(x);
    cudaLaunchKernelEx(&config, consumer, x, step == 5 ? 1LL << 38 : 2LL);
  }
  CHECK(cudaDeviceSynchronize());
}
