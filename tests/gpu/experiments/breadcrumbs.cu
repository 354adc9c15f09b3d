// Measures, with no probe loaded, what each way of writing a breadcrumb does to a program.
// Usage: breadcrumbs EXPERIMENT WAY [ARG]. docs/breadcrumbs.md has the results.
#include <algorithm>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cuda_runtime.h>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#include <vector>

static std::string way;
static volatile unsigned long long* page;
static CUdeviceptr slot;
static CUstream side;
static CUevent event;

__device__ unsigned long long now() {
  unsigned long long t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}
__global__ void busy(unsigned long long ns) {
  for (auto start = now(); now() - start < ns;) {}
}
__global__ void tiny() {}
__global__ void fault(int kind, int* wild) {
  if (kind == 0) *wild = 1;
  if (kind == 1) __trap();
  if (kind == 2) assert(!wild);
}
__global__ void await_flag(volatile int* flag, int* timeouts) {
  asm volatile("griddepcontrol.launch_dependents;");
  auto start = now();
  while (!*flag && now() - start < 10'000'000) {}
  if (!*flag) ++*timeouts;
}
__global__ void set_flag(int* flag) { *flag = 1; }

static void crumb(CUstream stream, unsigned long long number) {
  if (way == "inline") cuStreamWriteValue64(stream, slot, number, 0);
  if (way == "event" || way == "side" || way == "urgent") cuEventRecord(event, stream);
  if (way == "side" || way == "urgent") {
    cuStreamWaitEvent(side, event, 0);
    cuStreamWriteValue64(side, slot, number, 0);
  }
}

static double microseconds() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Tiny kernels queue up behind a long one, then one faults. How far behind is the breadcrumb?
static void lag(int kind, int depth) {
  CUevent early;
  cuEventCreate(&early, CU_EVENT_DISABLE_TIMING);
  busy<<<1, 1>>>(30'000'000);
  cuEventRecord(early, 0);
  for (int i = 1; i <= depth; i++) {
    tiny<<<1, 1>>>();
    crumb(0, i);
  }
  fault<<<1, 1>>>(kind, (int*)(1ULL << 44));
  crumb(0, depth + 1);
  tiny<<<1, 1>>>();
  crumb(0, depth + 2);
  int error = cudaStreamSynchronize(0);
  printf("lag %s depth %d error %d behind %lld, query of a finished event %d\n", way.c_str(), depth, error,
         depth - (long long)*page, cuEventQuery(early));
}

// The host launches every `gap` microseconds, and then a kernel faults. What does a launch cost, and how far behind is the
// breadcrumb? "helper" leaves the side stream's calls to a spinning thread, and "batch" marks every eighth launch.
static void paced(int kind, double gap) {
  const int launches = 2004;
  std::vector<CUevent> events(launches + 1);
  for (auto& each : events) cuEventCreate(&each, CU_EVENT_DISABLE_TIMING);
  std::atomic<int> recorded{0};
  std::thread helper([&] {
    cudaFree(0);
    for (int i = 1; way == "helper" && i <= launches; i++) {
      while (recorded < i) {}
      cuStreamWaitEvent(side, events[i], 0);
      cuStreamWriteValue64(side, slot, i, 0);
    }
  });
  double spent = 0;
  for (int i = -100; i <= launches; i++) {
    double start = microseconds();
    tiny<<<1, 1>>>();
    if (i < 1) continue;
    crumb(0, i);
    if (way == "helper") cuEventRecord(events[i], 0), recorded = i;
    if (way == "batch" && i % 8 == 0) cuStreamWriteValue64(0, slot, i, 0);
    spent += microseconds() - start;
    while (microseconds() - start < gap) {}
  }
  fault<<<1, 1>>>(kind, (int*)(1ULL << 44));
  cudaStreamSynchronize(0);
  helper.join();
  printf("paced %s gap %.0f us: host %.2f us, behind %lld\n", way.c_str(), gap, spent / launches, launches - (long long)*page);
}

// A kernel waits for one that is launched later on another stream. Which streams get stuck behind it?
static void block(bool followed, int count) {
  std::vector<cudaStream_t> streams(count);
  for (auto& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  int* flag;
  cudaMalloc(&flag, 8);
  printf("block %s %s, stuck of %d:", way.c_str(), followed ? "followed" : "last", count - 1);
  for (int other = 1; other < count; other++) {
    int timeouts;
    cudaMemset(flag, 0, 8);
    cudaDeviceSynchronize();
    await_flag<<<1, 1, 0, streams[0]>>>(flag, flag + 1);
    crumb(streams[0], other);
    if (followed) tiny<<<1, 1, 0, streams[0]>>>();
    set_flag<<<1, 1, 0, streams[other]>>>(flag);
    cudaDeviceSynchronize();
    cudaMemcpy(&timeouts, flag + 1, 4, cudaMemcpyDeviceToHost);
    if (timeouts) printf(" %d", other);
  }
  puts("");
}

// Does a programmatic dependent launch still overlap the kernel before it?
static void dependent() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  int *flag, timeouts;
  cudaMalloc(&flag, 8);
  cudaMemset(flag, 0, 8);
  cudaDeviceSynchronize();
  await_flag<<<1, 1, 0, stream>>>(flag, flag + 1);
  crumb(stream, 1);
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{dim3(1), dim3(1), 0, stream, &attribute, 1};
  cudaLaunchKernelEx(&config, set_flag, flag);
  cudaDeviceSynchronize();
  cudaMemcpy(&timeouts, flag + 1, 4, cudaMemcpyDeviceToHost);
  printf("dependent %s: %s\n", way.c_str(), timeouts ? "serial" : "overlapped");
}

// How many launches can wait behind a long kernel before the next one blocks the host?
static void capacity() {
  cudaDeviceSynchronize();
  busy<<<1, 1>>>(300'000'000);
  int launches = 0;
  for (double start = microseconds(); microseconds() - start < 250'000; launches++) {
    crumb(0, launches);
    tiny<<<1, 1>>>();
    if (way != "none") cuEventRecord(event, 0);
  }
  cudaDeviceSynchronize();
  printf("capacity %s: %d launches\n", way.c_str(), launches - 1);
}

static void cost() {
  for (int ns : {0, 20'000}) {
    std::vector<double> host, total;
    for (int round = 0; round < 9; round++) {
      double start = microseconds();
      for (int i = 0; i < 300; i++) {
        busy<<<1, 1>>>(ns);
        crumb(0, i);
      }
      host.push_back((microseconds() - start) / 300);
      cudaDeviceSynchronize();
      total.push_back((microseconds() - start) / 300);
    }
    std::sort(host.begin(), host.end());
    std::sort(total.begin(), total.end());
    printf("cost %s kernel %d ns: host %.2f us, total %.2f us\n", way.c_str(), ns, host[4], total[4]);
  }
}

// The "64 threads" of workloads/many_queues.cu, each with the driver calls that the probe adds.
static void threads() {
  std::vector<CUstream> streams(64);
  std::vector<CUevent> events(64);
  for (auto& each : streams) cuStreamCreate(&each, CU_STREAM_NON_BLOCKING);
  for (auto& each : events) cuEventCreate(&each, CU_EVENT_DISABLE_TIMING);
  bool writes = way == "inline", records = way != "none";
  auto launch = [&](int own) {
    cudaSetDevice(0);
    for (int i = 0; i < 300; i++) {
      if (writes) cuStreamWriteValue64(streams[own], slot + 16 * own, i, 0);
      busy<<<1, 32, 0, streams[own]>>>(0);
      if (records) cuEventRecord(events[own], streams[own]);
    }
  };
  double times[5];
  for (double& time : times) {
    double start = microseconds();
    std::vector<std::thread> all;
    for (int own = 0; own < 64; own++) all.emplace_back(launch, own);
    for (auto& thread : all) thread.join();
    cudaDeviceSynchronize();
    time = (microseconds() - start) / 1000;
  }
  std::sort(times, times + 5);
  printf("threads %s: %.1f ms\n", way.c_str(), times[2]);
}

int main(int argc, char** argv) {
  if (argc < 3 || cudaFree(0) != cudaSuccess) return 2;
  std::string experiment = argv[1];
  int fd = memfd_create("crumbs", 0), least, greatest;
  if (ftruncate(fd, 4096)) return 2;
  page = (unsigned long long*)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (int error = cuMemHostRegister((void*)page, 4096, CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE))
    return printf("register: %d\n", error), 2;
  cuMemHostGetDevicePointer(&slot, (void*)page, 0);
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  cuCtxGetStreamPriorityRange(&least, &greatest);
  std::string ways = argv[2];
  for (size_t at = 0; at < ways.size(); at += way.size() + 1) {
    way = ways.substr(at, ways.find(',', at) - at);
    cuStreamCreateWithPriority(&side, CU_STREAM_NON_BLOCKING, way == "urgent" ? greatest : least);
    if (experiment == "lag") lag(atoi(argv[3]), atoi(argv[4]));
    if (experiment == "paced") paced(atoi(argv[3]), atof(argv[4]));
    if (experiment == "block") block(false, atoi(argv[3])), block(true, atoi(argv[3]));
    if (experiment == "dependent") dependent();
    if (experiment == "cost") cost();
    if (experiment == "threads") threads();
    if (experiment == "capacity") capacity();
  }
}
