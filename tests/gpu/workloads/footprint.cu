// Prints the process's resident memory in MiB after each of the given numbers of launches, as JSON.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

__global__ void tick(int* counter) { ++*counter; }

int main(int argc, char** argv) {
  int* counter;
  if (cudaMalloc(&counter, 4) != cudaSuccess) return 1;
  long launches = 0, size, resident;
  for (int stop = 1; stop < argc; stop++) {
    for (; launches < atol(argv[stop]); launches++) tick<<<1, 1>>>(counter);
    FILE* status = fopen("/proc/self/statm", "r");
    if (cudaDeviceSynchronize() != cudaSuccess || fscanf(status, "%ld %ld", &size, &resident) != 2) return 1;
    fclose(status);
    printf("%s\"%ld\": %.1f", stop == 1 ? "{" : ", ", launches, resident * getpagesize() / 1048576.0);
  }
  puts("}");
}
