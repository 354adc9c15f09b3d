// One kernel reads offsets before another stream has written them, and a third dies of the copy.
#include "common.cuh"

__global__ void poison(long long* offsets) { offsets[threadIdx.x] = 1LL << 38; }

__global__ void plan(long long* offsets) {
  for (int i = 0; i < 5000; i++) __nanosleep(10000);
  offsets[threadIdx.x] = threadIdx.x;
}

__global__ void stage(long long* staged, const long long* offsets) { staged[threadIdx.x] = offsets[threadIdx.x]; }
__global__ void fetch(float* x, const long long* staged) { x[threadIdx.x] = x[staged[threadIdx.x]]; }

int main() {
  cudaStream_t side, compute;
  long long *offsets, *staged;
  float* x;
  CHECK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&offsets, 512));
  CHECK(cudaMalloc(&staged, 512));
  CHECK(cudaMalloc(&x, 512));
  for (int step = 0; step < 4; step++) {
    poison<<<1, 64, 0, compute>>>(offsets);
    CHECK(cudaDeviceSynchronize());
    plan<<<1, 64, 0, side>>>(offsets);
    if (step < 2) CHECK(cudaStreamSynchronize(side));
    stage<<<1, 64, 0, compute>>>(staged, offsets);
    fetch<<<1, 64, 0, compute>>>(x, staged);
    CHECK(cudaDeviceSynchronize());
  }
}
