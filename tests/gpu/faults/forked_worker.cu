// A worker is forked after its parent has used CUDA.
#include <sys/wait.h>
#include <unistd.h>
#include "common.cuh"

int main() {
  float *model, *batch;
  CHECK(cudaMalloc(&model, 1 << 20));
  if (fork() == 0) {
    CHECK(cudaMalloc(&batch, 1 << 20));
    return 0;
  }
  int status;
  wait(&status);
  return status != 0;
}
