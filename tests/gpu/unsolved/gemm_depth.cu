// cuBLAS is told the number of A's elements as its leading dimension.
#include <cublas_v2.h>
#include "common.cuh"

int main() {
  const int n = 1024;
  float *a, *b, *c;
  for (float** matrix : {&a, &b, &c}) CHECK(cudaMalloc(matrix, n * n * sizeof(float)));
  cublasHandle_t handle;
  cublasCreate(&handle);
  const float one = 1, zero = 0;
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, b, n, &zero, c, n);
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n * n, b, n, &zero, c, n);
  CHECK(cudaDeviceSynchronize());
}
