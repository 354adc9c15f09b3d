// A functor for a generic kernel keeps the address of a std::vector's data.
#include <vector>
#include "common.cuh"

struct AddBias {
  int width;
  float* values;
  const float* bias;
  __device__ void operator()(int i) const { values[i] += bias[i % width]; }
};

template <class F> __global__ void for_each(F f) { f(blockIdx.x * blockDim.x + threadIdx.x); }

int main() {
  std::vector<float> bias(64, 1);
  float* values;
  CHECK(cudaMalloc(&values, (1 << 20) * sizeof(float)));
  for_each<<<4096, 256>>>(AddBias{64, values, bias.data()});
  CHECK(cudaDeviceSynchronize());
}
