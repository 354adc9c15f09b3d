/* The fake cuDNN that libraries.h describes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libraries.h"

#if CUDNN_MAJOR == 8
enum { ALLOC_FAILED = 2, BAD_PARAM = 3, INTERNAL_ERROR = 4, EXECUTION_FAILED = 8, NOT_SUPPORTED = 9 };
#else
enum { BAD_PARAM = 2000, NOT_SUPPORTED = 3000, INTERNAL_ERROR = 4000, ALLOC_FAILED = 4004, EXECUTION_FAILED = 5000 };
#endif
enum { ERROR = 1, WARNING = 2 };

static CudnnCallback callback;
static unsigned severities;
static __thread char last_error[512];
static int refusal;
static const char *refusal_lines;

size_t cudnnGetVersion(void) { return CUDNN_MAJOR == 8 ? 8907 : 91900; }

const char *cudnnGetErrorString(int status) {
    switch (status) {
    case 0: return "CUDNN_STATUS_SUCCESS";
    case BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case INTERNAL_ERROR: return "CUDNN_STATUS_INTERNAL_ERROR";
    case EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    case ALLOC_FAILED: return CUDNN_MAJOR == 8 ? "CUDNN_STATUS_ALLOC_FAILED" : "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
    case 2002: return "CUDNN_STATUS_BAD_PARAM_NULL_POINTER";
    case 3007: return "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH";
    /* No release has these two. */
    case 3099: return "CUDNN_STATUS_NOT_SUPPORTED_PHASE_OF_MOON";
    case 5099: return "CUDNN_STATUS_EXECUTION_FAILED_ELSEWHERE";
    default: return "CUDNN_UNKNOWN_STATUS";
    }
}

#if CUDNN_MAJOR >= 9
void cudnnGetLastErrorString(char *text, size_t capacity) {
    snprintf(text, capacity, "%s", last_error);
    *last_error = 0;
}
#endif

int cudnnSetCallback(unsigned mask, void *data, CudnnCallback listener) {
    severities = mask, callback = listener;
    return 0;
}

/* A message is a series of C strings that ends with an empty one. */
static int log_lines(int status, int severity, const char *lines) {
    char message[2048] = {0};
    snprintf(message, sizeof message - 1, "CuDNN (v%zu) function called:\n%s\nProcess=1; Thread=1; GPU=NULL.", cudnnGetVersion(), lines);
    for (char *end = message; (end = strchr(end, '\n'));) *end++ = 0;
    if (callback && severities & 1 << severity) callback(severity, NULL, NULL, message);
    return status;
}

static int refuse(int status, const char *condition) {
    int severity = status == NOT_SUPPORTED ? WARNING : ERROR;
    snprintf(last_error, sizeof last_error, "        %s: %s; Reason: %s", severity == ERROR ? "Error" : "Warning",
             cudnnGetErrorString(status), condition);
    return log_lines(status, severity, last_error);
}

void fakeCudnnRefuse(int status, const char *lines) { refusal = status, refusal_lines = lines; }

static int planned_refusal(void) {
    int status = refusal;
    refusal = 0;
    return status && refusal_lines ? log_lines(status, ERROR, refusal_lines) : status;
}

static int run(CUdeviceptr address, unsigned grid_y) {
    if (refusal) return planned_refusal();
    return launch_touch(NULL, address, grid_y) ? EXECUTION_FAILED : 0;
}

int cudnnCreate(Handle *handle) {
    CUresult error = cuMemAlloc_v2((CUdeviceptr *)handle, 64 << 20);
    return error ? INTERNAL_ERROR : 0;
}

/* A descriptor holds its batch size. */
int cudnnCreateTensorDescriptor(Handle *layout) { return !(*layout = calloc(1, sizeof(int))); }

int cudnnSetTensor4dDescriptor(Handle layout, int format, int type, int n, int c, int h, int w) {
    if (n <= 0 || c <= 0 || h <= 0 || w <= 0) return refuse(BAD_PARAM, "(n <= 0) || (c <= 0) || (h <= 0) || (w <= 0)");
    *(int *)layout = n;
    return 0;
}

int cudnnAddTensor(Handle handle, const void *alpha, Handle a_layout, CUdeviceptr a, const void *beta, Handle c_layout, CUdeviceptr c) {
    return run(c, 1);
}

int cudnnConvolutionForward(Handle handle, const void *alpha, Handle x_layout, CUdeviceptr x, Handle w_layout, CUdeviceptr w,
                            Handle convolution, int algorithm, CUdeviceptr workspace, size_t workspace_size, const void *beta,
                            Handle y_layout, CUdeviceptr y) {
    if (algorithm == ALGORITHM_FFT && workspace_size < 1 << 20) return refuse(BAD_PARAM, "workSpaceSizeInBytes < requiredWorkspace");
    return run(y, 1);
}

int cudnnSoftmaxForward(Handle handle, int algorithm, int mode, const void *alpha, Handle x_layout, CUdeviceptr x, const void *beta,
                        Handle y_layout, CUdeviceptr y) {
    int batch = *(int *)x_layout;
    if (CUDNN_MAJOR >= 9 && batch > 65535) return refuse(NOT_SUPPORTED, "nBlocks.y > 65535");
    return run(y, batch);
}

int cudnnBackendCreateDescriptor(int kind, Handle *descriptor) { return !(*descriptor = malloc(1)); }

int cudnnBackendSetAttribute(Handle descriptor, int attribute, int type, int64_t count, const void *elements) { return 0; }

int cudnnBackendGetAttribute(Handle descriptor, int attribute, int type, int64_t wanted, int64_t *count, void *elements) {
    *count = wanted;
    return 0;
}

int cudnnBackendFinalize(Handle descriptor) { return planned_refusal(); }

int cudnnBackendExecute(Handle handle, Handle plan, Handle pack) { return run((CUdeviceptr)handle, 1); }
