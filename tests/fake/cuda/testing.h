/* Shorthand for C test programs. These are macros so that the test's own line is the caller. */
#ifndef FAKE_TESTING_H
#define FAKE_TESTING_H

#include <stdio.h>
#include <stdlib.h>

#include "fake.h"

/* Exits with status 1 unless `actual` has the value `expected`. */
#define EXPECT(actual, expected)                                                                    \
    do {                                                                                            \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected);                 \
        if (actual_ != expected_) {                                                                 \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #actual, actual_, expected_); \
            exit(1);                                                                                \
        }                                                                                           \
    } while (0)
#define CHECK(call) EXPECT(call, CUDA_SUCCESS)

/* LAUNCH(function, stream, &first, &second...) launches one thread. */
#define LAUNCH(function, stream, ...) \
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[16]){__VA_ARGS__}, NULL)

/* Parameters for wait_flag: LAUNCH(gpu.wait_flag, stream, UNTIL(&flag, error, &started)). */
#define UNTIL(flag, error, started) &(int *){flag}, &(unsigned){60000}, &(int){error}, &(int *){started}

typedef struct {
    CUcontext context;
    CUmodule module;
    CUfunction noop, fault, set_flag, touch, wait_flag;
} Gpu;

/* Makes a device's primary context current, and loads the ready-made kernels into it. */
static inline Gpu open_gpu(CUdevice device) {
    Gpu gpu;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&gpu.context, device));
    CHECK(cuCtxSetCurrent(gpu.context));
    CHECK(cuModuleLoadData(&gpu.module, fakeKernels()));
    CHECK(cuModuleGetFunction(&gpu.noop, gpu.module, "noop"));
    CHECK(cuModuleGetFunction(&gpu.fault, gpu.module, "fault"));
    CHECK(cuModuleGetFunction(&gpu.set_flag, gpu.module, "set_flag"));
    CHECK(cuModuleGetFunction(&gpu.touch, gpu.module, "touch"));
    CHECK(cuModuleGetFunction(&gpu.wait_flag, gpu.module, "wait_flag"));
    return gpu;
}

static inline CUstream new_stream(unsigned flags) {
    CUstream stream;
    CHECK(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent new_event(void) {
    CUevent event;
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

static inline void raise_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }

#endif
