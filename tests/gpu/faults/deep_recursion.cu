// One tree has degenerated into a chain, and a recursive walk of it overflows the thread's stack.
#include <vector>
#include "common.cuh"

__device__ __noinline__ int height(const int* left, const int* right, int node) {
  if (node < 0) return 0;
  return 1 + max(height(left, right, left[node]), height(left, right, right[node]));
}
__global__ void measure(const int* left, const int* right, int* out) { *out = height(left, right, 0); }

int main() {
  const int n = 4095;
  int *left, *right, *out, result;
  for (int** buffer : {&left, &right, &out}) CHECK(cudaMalloc(buffer, n * sizeof(int)));
  for (int tree = 0; tree < 6; tree++) {
    std::vector<int> l(n, -1), r(n, -1);
    for (int i = 0; i < n - 1; i++)
      if (tree == 4) l[i] = i + 1;
      else if (2 * i + 2 < n) l[i] = 2 * i + 1, r[i] = 2 * i + 2;
    CHECK(cudaMemcpy(left, l.data(), n * sizeof(int), cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(right, r.data(), n * sizeof(int), cudaMemcpyHostToDevice));
    measure<<<1, 1>>>(left, right, out);
    CHECK(cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost));
  }
}
