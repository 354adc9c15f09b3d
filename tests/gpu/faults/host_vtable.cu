// An object with virtual functions is built on the host and copied, so its table of functions is the host's.
#include "common.cuh"

struct Shape {
  __host__ __device__ virtual float area() const { return 0; }
};
struct Square : Shape {
  float side = 2;
  __host__ __device__ float area() const override { return side * side; }
};

__global__ void total_area(const Shape* shape, float* out) { *out = shape->area(); }

int main() {
  Square square, *on_gpu;
  float *out, result;
  CHECK(cudaMalloc(&on_gpu, sizeof square));
  CHECK(cudaMalloc(&out, sizeof result));
  CHECK(cudaMemcpy(on_gpu, &square, sizeof square, cudaMemcpyHostToDevice));
  total_area<<<1, 1>>>(on_gpu, out);
  CHECK(cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost));
}
