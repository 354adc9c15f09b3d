// cuBLAS is given a factor in GPU memory, but its pointer mode is still the host's.
#include <cublas_v2.h>
#include "common.cuh"

int main() {
  float *values, *scale;
  CHECK(cudaMalloc(&values, 1024 * sizeof(float)));
  CHECK(cudaMalloc(&scale, sizeof(float)));
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSscal(handle, 1024, scale, values, 1);
  CHECK(cudaDeviceSynchronize());
}
