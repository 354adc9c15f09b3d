// The kernels of `gpudiag check`. src/capture/check/pattern.rs computes the same words on the CPU.

typedef unsigned long long u64;

// Differs at every index, so two addresses that reach one cell show up as well as stuck bits.
static __device__ u64 pattern(u64 index, u64 flip) {
  u64 word = (index + 1) * 0x9e3779b97f4a7c15ull;
  return word ^ (word >> 29) ^ flip;
}

static __device__ u64 first_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ u64 stride() { return (u64)gridDim.x * blockDim.x; }

extern "C" __global__ void fill(u64 *words, u64 count, u64 start, u64 flip) {
  for (u64 i = first_index(); i < count; i += stride()) words[i] = pattern(start + i, flip);
}

// tally[0] counts the wrong words, and tally[1] gathers the bits that were wrong in any of them.
extern "C" __global__ void verify(const u64 *words, u64 count, u64 start, u64 flip, u64 *tally) {
  u64 wrong = 0, bits = 0;
  for (u64 i = first_index(); i < count; i += stride()) {
    u64 difference = words[i] ^ pattern(start + i, flip);
    wrong += difference != 0;
    bits |= difference;
  }
  if (wrong) {
    atomicAdd(&tally[0], wrong);
    atomicOr(&tally[1], bits);
  }
}
