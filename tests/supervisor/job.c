/* A GPU job that takes its steps from its arguments. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "testing.h"

static void leave_dump(const char *from) {
    const char *pattern = getenv("CUDA_COREDUMP_FILE"), *pid = strstr(pattern, "%p");
    char path[4096];
    snprintf(path, sizeof path, "%.*s%d%s", (int)(pid - pattern), pattern, getpid(), pid + 2);
    EXPECT(rename(from, path), 0);
}

static void *read_line(void *flag) {
    getchar();
    raise_flag(flag);
    return NULL;
}

static CUresult illegal_address(const void *params) { return CUDA_ERROR_ILLEGAL_ADDRESS; }
static const FakeKernel KERNELS[] = {{"fault", illegal_address, {4}}, {0}};

int main(int count, char **steps) {
    static int released;
    Gpu gpu = open_gpu(0);
    CHECK(cuModuleLoadData(&gpu.module, KERNELS));
    CHECK(cuModuleGetFunction(&gpu.fault, gpu.module, "fault"));
    CUdeviceptr memory;
    CHECK(cuMemAlloc_v2(&memory, 4096));
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int at = 1; at < count; at++) {
        const char *step = steps[at];
        if (!strcmp(step, "work")) {
            for (int i = 0; i < 3; i++) CHECK(LAUNCH(gpu.touch, NULL, &memory));
            CHECK(cuCtxSynchronize());
        } else if (!strcmp(step, "free")) {
            CHECK(cuMemFree_v2(memory));
        } else if (!strcmp(step, "fault")) {
            /* The shape and parameter are those in the dump that dumps.rs prepares. */
            cuLaunchKernel(gpu.fault, 64, 2, 1, 256, 1, 1, 0, NULL, (void *[]){&(int){0x04030201}}, NULL);
            EXPECT(cuCtxSynchronize(), 700);
        } else if (!strcmp(step, "stall")) {
            CHECK(LAUNCH(gpu.wait_flag, NULL, UNTIL(&released, 0, NULL)));
        } else if (!strcmp(step, "sync")) {
            CHECK(cuCtxSynchronize());
        } else if (!strcmp(step, "poll")) { /* Waits for the GPU until a line comes. */
            pthread_t waiter;
            pthread_create(&waiter, NULL, read_line, &released);
            CHECK(cuCtxSynchronize());
        } else if (!strcmp(step, "refused")) {
            cuLaunchKernel(gpu.noop, 1, 1, 1, 4096, 1, 1, 0, NULL, NULL, NULL);
        } else if (!strcmp(step, "exhaust")) {
            cuMemAlloc_v2(&(CUdeviceptr){0}, 1ull << 40);
        } else if (!strcmp(step, "ready")) {
            printf("ready %d\n", getpid());
        } else if (!strcmp(step, "wait")) {
            getchar();
        } else if (!strcmp(step, "stubborn")) {
            signal(SIGTERM, SIG_IGN);
        } else if (!strcmp(step, "raise")) {
            raise(atoi(steps[++at]));
        } else if (!strcmp(step, "dump")) {
            leave_dump(steps[++at]);
        } else if (!strcmp(step, "fail")) {
            return 1;
        } else {
            puts(step);
        }
    }
    return 0;
}
