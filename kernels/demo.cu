// The kernels of `gpudiag demo`.

extern "C" __global__ void lookup(float* out, const float* table, int row, int rows) {
  assert(row < rows && "index out of bounds");
  out[threadIdx.x] = table[row * blockDim.x + threadIdx.x];
}

// Slow enough for the program to run ahead of the GPU, as a real model's layers are.
extern "C" __global__ void layer(float* x) {
  float value = x[threadIdx.x];
  for (int i = 0; i < 20000; i++) value = value * 0.5f + 1.0f;
  x[threadIdx.x] = value;
}
