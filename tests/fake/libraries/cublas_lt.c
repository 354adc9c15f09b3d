/* The fake cuBLASLt that libraries.h describes. */
#include <stdio.h>
#include <stdlib.h>

#include "libraries.h"

enum { INVALID_VALUE = 7, EXECUTION_FAILED = 13 };

static CublasLtCallback callback;
static int level, refusal;
static const char *refusal_line;
static const void *image;

void fakeCublasRefuse(int status, const char *line) { refusal = status, refusal_line = line; }

void fakeCublasImage(const void *other) { image = other; }

int cublasLtLoggerSetCallback(CublasLtCallback listener) {
    callback = listener;
    return 0;
}

int cublasLtLoggerSetLevel(int wanted) {
    level = wanted;
    return 0;
}

static int refuse(int status, const char *line) {
    if (line && level && callback) callback(1, "cublasLtMatmul", line);
    else if (line && level) printf("[cublasLt][Error][cublasLtMatmul] %s\n", line);
    return status;
}

int cublasLtMatrixLayoutCreate(Handle *layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return !(*layout = malloc(1));
}

int cublasLtMatmul(Handle handle, Handle operation, const void *alpha, CUdeviceptr a, Handle a_layout, CUdeviceptr b, Handle b_layout,
                   const void *beta, CUdeviceptr c, Handle c_layout, CUdeviceptr d, Handle d_layout, const void *algorithm,
                   CUdeviceptr workspace, size_t workspace_size, CUstream stream) {
    int status = refusal;
    refusal = 0;
    if (status) return refuse(status, refusal_line);
    if (workspace_size && !workspace) return refuse(INVALID_VALUE, "The workspace pointer cannot be NULL when workspace size is non-zero.");
    if (workspace % 16) return refuse(INVALID_VALUE, "The workspace pointer must be aligned to at least a multiple of 16 bytes");
    return launch_touch(image, d, 1) ? EXECUTION_FAILED : 0;
}
