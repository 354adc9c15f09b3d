// A table on the GPU still holds the address of a buffer that was freed when it grew.
#include "common.cuh"

struct Entry {
  float* data;
  long length;
};

__global__ void scale_all(const Entry* table, float rate) {
  Entry entry = table[blockIdx.x];
  for (long at = threadIdx.x; at < entry.length; at += blockDim.x) entry.data[at] *= rate;
}

int main() {
  const int count = 6;
  Entry entries[count], *table;
  float* grown;
  for (Entry& entry : entries) {
    entry.length = 4096;
    CHECK(cudaMalloc(&entry.data, 8 << 20));
  }
  CHECK(cudaMalloc(&table, sizeof entries));
  CHECK(cudaMemcpy(table, entries, sizeof entries, cudaMemcpyHostToDevice));
  for (int step = 0; step < 80; step++) {
    if (step == 47) {
      CHECK(cudaMalloc(&grown, 16 << 20));
      CHECK(cudaFree(entries[4].data));
      entries[4].data = grown;
    }
    scale_all<<<count, 256>>>(table, 0.99f);
  }
  CHECK(cudaDeviceSynchronize());
}
