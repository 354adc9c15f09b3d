// cuBLAS's batched product is given its lists of matrices in host memory.
#include <cublas_v2.h>
#include <vector>
#include "common.cuh"

int main() {
  const int n = 64, batch = 16;
  std::vector<float*> a(batch), b(batch), c(batch);
  for (auto* list : {&a, &b, &c})
    for (auto& matrix : *list) CHECK(cudaMalloc(&matrix, n * n * sizeof(float)));
  cublasHandle_t handle;
  cublasCreate(&handle);
  const float one = 1, zero = 0;
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a[0], n, b[0], n, &zero, c[0], n);
  cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a.data(), n, b.data(), n, &zero, c.data(), n, batch);
  std::vector<float> result(n * n);
  CHECK(cudaMemcpy(result.data(), c[0], n * n * sizeof(float), cudaMemcpyDeviceToHost));
}
