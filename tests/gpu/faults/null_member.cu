// One of a structure's arrays is never allocated.
#include "common.cuh"

struct Particles {
  float *position, *velocity, *force;
  int count;
};

__global__ void advance(Particles p, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= p.count) return;
  p.velocity[i] += p.force[i] * dt;
  p.position[i] += p.velocity[i] * dt;
}

int main() {
  Particles p{};
  p.count = 100000;
  CHECK(cudaMalloc(&p.position, p.count * sizeof(float)));
  CHECK(cudaMalloc(&p.velocity, p.count * sizeof(float)));
  advance<<<(p.count + 255) / 256, 256>>>(p, 0.1f);
  CHECK(cudaDeviceSynchronize());
}
