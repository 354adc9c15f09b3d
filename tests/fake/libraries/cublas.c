/* The fake cuBLAS that libraries.h describes. Like the real one, it works through cuBLASLt. */
#include <stdio.h>

#include "libraries.h"

enum { NOT_INITIALIZED = 1, ALLOC_FAILED = 3, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };

const char *cublasGetStatusName(int status) {
    switch (status) {
    case NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    /* No release has this one. */
    case 98: return "CUBLAS_STATUS_OUT_OF_LUCK";
    default: return "<unknown>";
    }
}

int cublasCreate_v2(Handle *handle) {
    CUresult error = cuMemAlloc_v2((CUdeviceptr *)handle, 32 << 20);
    return !error ? 0 : error == CUDA_ERROR_OUT_OF_MEMORY ? ALLOC_FAILED : NOT_INITIALIZED;
}

int cublasSgemm_v2(Handle handle, int transa, int transb, int m, int n, int k, const float *alpha, CUdeviceptr a, int lda, CUdeviceptr b,
                   int ldb, const float *beta, CUdeviceptr c, int ldc) {
    int bad = m < 0 ? 3 : lda < (transa ? k : m) ? 8 : ldb < (transb ? n : k) ? 10 : ldc < m ? 13 : 0;
    if (!bad) return cublasLtMatmul(handle, NULL, alpha, a, NULL, b, NULL, beta, c, NULL, c, NULL, NULL, 0, 0, NULL);
    printf(" ** On entry to SGEMM  parameter number %d had an illegal value\n", bad);
    return INVALID_VALUE;
}
