/* The module that the test programs load. It is a shared object, so that a replay can load it too. */
#include "fake.h"

long bias;

static CUresult reach(const void *address) {
    if ((CUdeviceptr)address % sizeof(int)) return CUDA_ERROR_MISALIGNED_ADDRESS;
    return fakeIsLive((CUdeviceptr)address, sizeof(int)) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

/* crop(int *image, long origin) */
static CUresult crop(const void *params) {
    const struct { int *image; long origin; } *p = params;
    return reach(p->image + p->origin + bias);
}

/* gather(int *table, long *rows, int count) */
static CUresult gather(const void *params) {
    const struct { int *table; long *rows; int count; } *p = params;
    for (int i = 0; i < p->count; i++)
        if (reach(p->rows + i) || reach(p->table + p->rows[i])) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return CUDA_SUCCESS;
}

/* chase(long ***batch): follows two pointers, and traps if the number there is negative. */
static CUresult chase(const void *params) {
    long ***batch = *(long ***const *)params;
    if (reach(batch) || reach(*batch) || reach(**batch)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return ***batch < 0 ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

/* last(int *table, long *length): a length of zero is as bad as one that is too large. */
static CUresult last(const void *params) {
    const struct { int *table; long *length; } *p = params;
    return reach(p->length) || !*p->length ? CUDA_ERROR_ILLEGAL_ADDRESS : reach(p->table + *p->length - 1);
}

/* skew(long bias) */
static CUresult skew(const void *params) {
    bias = *(const long *)params;
    return CUDA_SUCCESS;
}

const FakeKernel kernels[] = {
    {"crop", crop, {8, 8}}, {"gather", gather, {8, 8, 4}}, {"chase", chase, {8}}, {"last", last, {8, 8}}, {"skew", skew, {8}}, {0},
};
