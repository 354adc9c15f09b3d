// Thrust is told to run on the GPU over a std::vector.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <vector>
#include "common.cuh"

int main() {
  std::vector<float> weights(1 << 16, 1);
  thrust::device_vector<float> values(1 << 16, 2);
  float total = thrust::reduce(values.begin(), values.end());
  float weight = thrust::reduce(thrust::device, weights.data(), weights.data() + weights.size());
  printf("%f\n", total / weight);
}
