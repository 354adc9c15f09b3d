/* Checks of the fake driver itself. The argument names one; tests/fake_driver.rs runs each. */
#include <dlfcn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

enum { PATIENCE = 60000 };

static Gpu gpu;
static int gate, started, ran;
static _Alignas(8) int page[16];

static CUstream side_stream(void) { return new_stream(CU_STREAM_NON_BLOCKING); }

static void legacy_order(void) {
    CUstream blocking = new_stream(CU_STREAM_DEFAULT), independent = side_stream();
    CHECK(LAUNCH(gpu.wait_flag, NULL, UNTIL(&gate, 0, NULL)));
    CHECK(LAUNCH(gpu.set_flag, blocking, &(int *){&ran}));
    CHECK(LAUNCH(gpu.noop, independent));
    CHECK(cuStreamSynchronize(independent));
    EXPECT(cuStreamQuery(blocking), CUDA_ERROR_NOT_READY);
    EXPECT(ran, 0);
    raise_flag(&gate);
    CHECK(cuStreamSynchronize(NULL));
    EXPECT(ran, 1);
}

static void breadcrumbs(void) {
    CUstream work = side_stream(), side = side_stream();
    CUevent event = new_event();
    CHECK(cuMemHostRegister_v2(page, sizeof page, 0));
    CHECK(LAUNCH(gpu.wait_flag, work, UNTIL(&gate, 0, NULL)));
    for (int launch = 1; launch <= 100; launch++) {
        CHECK(LAUNCH(gpu.fault, work, &(int){launch == 40 ? CUDA_ERROR_ASSERT : 0}));
        CHECK(cuEventRecord(event, work));
        CHECK(cuStreamWaitEvent(side, event, 0));
        CHECK(cuStreamWriteValue32_v2(side, (CUdeviceptr)page, launch, 0));
    }
    raise_flag(&gate);
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_ASSERT);
    EXPECT(page[0], 39);
    EXPECT(LAUNCH(gpu.noop, NULL), CUDA_ERROR_ASSERT);

    Gpu other = open_gpu(1);
    CHECK(LAUNCH(other.noop, NULL));
    CHECK(cuCtxSynchronize());
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    gpu = open_gpu(0);
    EXPECT(cuStreamWriteValue32_v2(NULL, (CUdeviceptr)page, 1, 0), CUDA_ERROR_INVALID_VALUE);
}

/* Prints whether a later write on another stream landed while an event wait was pending. */
static void queue_sharing(void) {
    CUstream first = side_stream(), second = side_stream(), side = side_stream();
    CUevent event = new_event();
    CHECK(LAUNCH(gpu.wait_flag, first, UNTIL(&gate, 0, NULL)));
    CHECK(cuEventRecord(event, first));
    CHECK(LAUNCH(gpu.noop, second));
    CHECK(cuStreamSynchronize(second));
    CHECK(cuStreamWaitEvent(side, event, 0));
    CHECK(cuMemHostRegister_v2(page, sizeof page, 0));
    CHECK(cuStreamWriteValue32_v2(second, (CUdeviceptr)page, 1, 0));
    CHECK(fakePoison(NULL, CUDA_ERROR_ECC_UNCORRECTABLE));
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_ECC_UNCORRECTABLE);
    puts(page[0] ? "passed" : "held");
}

static void overlap(void) {
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.programmaticStreamSerializationAllowed = 1}};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, side_stream(), &early, 1};
    CUevent event = new_event();
    CHECK(cuMemHostRegister_v2(page, sizeof page, 0));
    CHECK(LAUNCH(gpu.wait_flag, config.hStream, UNTIL(&gate, CUDA_ERROR_LAUNCH_FAILED, NULL)));
    CHECK(cuEventRecord(event, config.hStream));
    CHECK(cuLaunchKernelEx(&config, gpu.set_flag, (void *[]){&(int *){&started}}, NULL));
    CHECK(cuStreamWriteValue32_v2(config.hStream, (CUdeviceptr)page, 1, 0));
    CHECK(cuLaunchKernelEx(&config, gpu.set_flag, (void *[]){&(int *){&ran}}, NULL));
    EXPECT(fakeAwait(&started, PATIENCE), true);
    EXPECT(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    raise_flag(&gate);
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    EXPECT(ran, 0);
}

static void identities(void) {
    unsigned long long first_id, second_id, legacy, own, twin;
    CUstream first = side_stream();
    CHECK(cuStreamGetId(first, &first_id));
    CHECK(cuStreamDestroy_v2(first));
    EXPECT(side_stream(), first);
    CHECK(cuStreamGetId(first, &second_id));
    CHECK(cuStreamGetId(NULL, &legacy));
    CHECK(cuStreamGetId(CU_STREAM_PER_THREAD, &own));
    CHECK(cuStreamGetId_ptsz(NULL, &twin));
    EXPECT(first_id != second_id && legacy != own && own == twin, true);
}

static void memory(void) {
    CUdeviceptr big, small;
    int value = 41;
    CHECK(cuMemAlloc_v2(&big, 12ull << 30));
    EXPECT(cuMemAlloc_v2(&small, 12ull << 30), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemAllocAsync(&small, 4, NULL));
    CHECK(cuMemcpyHtoDAsync_v2(small, &value, 4, NULL));
    size_t size = sizeof small;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &small, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    EXPECT(cuLaunchKernel(gpu.touch, 1, 1, 1, 1025, 1, 1, 0, NULL, NULL, extra), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuLaunchKernel(gpu.touch, 1, 1, 1, 1024, 1, 1, 0, NULL, NULL, extra));
    CHECK(cuMemcpyDtoH_v2(&value, small, 4));
    EXPECT(value, 42);
    CHECK(cuMemFreeAsync(small, NULL));
    CHECK(LAUNCH(gpu.touch, NULL, &small));
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void graphs(void) {
    CUstream origin = side_stream(), branch = side_stream();
    CUevent event = new_event();
    CUgraph graph;
    CUgraphExec executable;
    int status;
    CHECK(cuMemHostRegister_v2(page, sizeof page, 0));
    CHECK(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuEventRecord(event, origin));
    CHECK(cuStreamWaitEvent(branch, event, 0));
    CHECK(cuStreamIsCapturing(branch, &status));
    EXPECT(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(LAUNCH(gpu.touch, branch, &(int *){page}));
    CHECK(cuEventRecord(event, branch));
    CHECK(cuStreamWaitEvent(origin, event, 0));
    CHECK(cuStreamEndCapture(origin, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphDestroy(graph));
    for (int i = 0; i < 3; i++) CHECK(cuGraphLaunch(executable, origin));
    CHECK(cuCtxSynchronize());
    EXPECT(page[0], 3);
}

static void rude_calls(void) {
    CUstream stream = side_stream(), other = side_stream();
    CUevent event = new_event();
    CUgraph graph;
    unsigned long long id;
#define SPOILS(call)                                                       \
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); \
    EXPECT(call, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);                   \
    EXPECT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    SPOILS(cuCtxSynchronize());
    SPOILS(cuStreamQuery(other));
    SPOILS(cuEventQuery(event));
    SPOILS(cuStreamGetId(stream, &id));
    SPOILS(cuMemHostRegister_v2(page, sizeof page, 0));
    SPOILS(LAUNCH(gpu.noop, NULL));

    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuThreadExchangeStreamCaptureMode(&(int){CU_STREAM_CAPTURE_MODE_RELAXED}));
    CHECK(cuEventQuery(event));
    CHECK(cuStreamEndCapture(stream, &graph));
}

static void stale_stream(void) {
    CUstream stream = side_stream();
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    cuStreamQuery(stream);
}

static void forked(void) {
    CUevent event = new_event();
    int status;
    if (!fork()) {
        EXPECT(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT(LAUNCH(gpu.noop, NULL), CUDA_ERROR_NOT_INITIALIZED);
        _exit(cuEventRecord(event, NULL));
    }
    wait(&status);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, true);
}

static void *look_up(const char *name, int version, uint64_t flags) {
    void *function;
    CHECK(cuGetProcAddress_v2(name, &function, version, flags, NULL));
    return function;
}

static void print_log(void *data, int level, char *message, size_t length) { puts(message); }

/* Prints the driver's version, and what it logs about a bad launch if it can. */
static void lookups(void) {
    int version;
    CHECK(cuDriverGetVersion(&version));
    printf("%d\n", version);
    EXPECT(look_up("cuMemAlloc", 12000, 0), cuMemAlloc_v2);
    EXPECT(look_up("cuLaunchKernel", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM), cuLaunchKernel_ptsz);
    EXPECT(look_up("cuMemcpyHtoD", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM), cuMemcpyHtoD_v2_ptds);
    EXPECT(look_up("cuGetProcAddress", 11030, 0), cuGetProcAddress);
    EXPECT(look_up("cuGetProcAddress", 12000, 0), cuGetProcAddress_v2);
    EXPECT(look_up("cuFuncGetName", 12000, 0), NULL);
    EXPECT(dlsym(RTLD_DEFAULT, "cuFuncGetName") != NULL, version >= 12030);
    EXPECT(look_up("cuCtxSynchronize", version, 0) == cuCtxSynchronize, version < 13000);
    __typeof__(cuLogsRegisterCallback) *listen = look_up("cuLogsRegisterCallback", version, 0);
    if (listen) CHECK(listen(print_log, NULL, NULL));
    EXPECT(cuLaunchKernel(gpu.noop, 1, 1, 1, 2048, 1, 1, 0, NULL, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void injected(void) {
    EXPECT(cuMemHostRegister_v2(page, sizeof page, 0), CUDA_ERROR_NOT_SUPPORTED);
    EXPECT(cuStreamQuery_ptsz(NULL), CUDA_ERROR_UNKNOWN);
    CHECK(cuStreamSynchronize(NULL));
}

int main(int count, char **arguments) {
    gpu = open_gpu(0);
#define CASE(name) if (count == 2 && !strcmp(arguments[1], #name)) return name(), 0
    CASE(legacy_order);
    CASE(breadcrumbs);
    CASE(queue_sharing);
    CASE(overlap);
    CASE(identities);
    CASE(memory);
    CASE(graphs);
    CASE(rude_calls);
    CASE(stale_stream);
    CASE(forked);
    CASE(lookups);
    CASE(injected);
    return 2;
}
