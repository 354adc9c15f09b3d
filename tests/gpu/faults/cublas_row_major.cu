// A row-major leading dimension is passed to cuBLAS, which counts in columns.
#include <cublas_v2.h>
#include "common.cuh"

int main() {
  const int m = 512, n = 128, k = 64;
  float *a, *b, *c, one = 1, zero = 0;
  cublasHandle_t blas;
  CHECK(cudaMalloc(&a, m * k * 4));
  CHECK(cudaMalloc(&b, k * n * 4));
  CHECK(cudaMalloc(&c, m * n * 4));
  if (cublasCreate(&blas)) return 2;
  if (cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, a, k, b, k, &zero, c, m)) return 3;
  CHECK(cudaDeviceSynchronize());
}
