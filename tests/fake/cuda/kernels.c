/* The ready-made kernels that fake.h describes. */
#include <time.h>

#include "fake.h"

static uint64_t now_in_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ull + now.tv_nsec / 1000000;
}

bool fakeAwait(const int *flag, unsigned milliseconds) {
    uint64_t deadline = now_in_milliseconds() + milliseconds;
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {
        if (now_in_milliseconds() >= deadline || fakeShouldStop()) return false;
        nanosleep(&(struct timespec){0, 500 * 1000}, NULL);
    }
    return true;
}

CUresult fakeNoop(const void *params) { return CUDA_SUCCESS; }

CUresult fakeFault(const void *params) { return *(const int *)params; }

CUresult fakeSetFlag(const void *params) {
    __atomic_store_n(*(int *const *)params, 1, __ATOMIC_RELEASE);
    return CUDA_SUCCESS;
}

CUresult fakeTouch(const void *params) {
    CUdeviceptr address = *(const CUdeviceptr *)params;
    if (address % sizeof(int)) return CUDA_ERROR_MISALIGNED_ADDRESS;
    if (!fakeIsLive(address, sizeof(int))) return CUDA_ERROR_ILLEGAL_ADDRESS;
    __atomic_add_fetch((int *)address, 1, __ATOMIC_RELAXED);
    return CUDA_SUCCESS;
}

CUresult fakeWaitFlag(const void *params) {
    const struct {
        const int *flag;
        unsigned milliseconds;
        int error;
        int *started;
    } *wait = params;
    if (wait->started) __atomic_store_n(wait->started, 1, __ATOMIC_RELEASE);
    fakeAwait(wait->flag, wait->milliseconds);
    return wait->error;
}

const FakeKernel *fakeKernels(void) {
    static const FakeKernel kernels[] = {
        {"noop", fakeNoop, {0}},
        {"fault", fakeFault, {4}},
        {"set_flag", fakeSetFlag, {8}},
        {"touch", fakeTouch, {8}},
        {"wait_flag", fakeWaitFlag, {8, 4, 4, 8}},
        {0},
    };
    return kernels;
}
