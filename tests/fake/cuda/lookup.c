/* The functions that work before cuInit: versions, error names and cuGetProcAddress. */
#include "internal.h"

extern const Entry __start_entries[] __attribute__((visibility("hidden")));
extern const Entry __stop_entries[] __attribute__((visibility("hidden")));

CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = FAKE_CUDA_VERSION;
    return CUDA_SUCCESS;
}
LISTED(cuDriverGetVersion, 2020, cuDriverGetVersion)

CUresult cuGetErrorName(CUresult error, const char **out) {
#define NAME(name, value, text) error == value ? #name :
    *out = CUDA_RESULTS(NAME) NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
LISTED(cuGetErrorName, 6000, cuGetErrorName)

CUresult cuGetErrorString(CUresult error, const char **out) {
#define TEXT(name, value, text) error == value ? text :
    *out = CUDA_RESULTS(TEXT) NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
LISTED(cuGetErrorString, 6000, cuGetErrorString)

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    REQUIRE(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    const Entry *best = NULL;
    int outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const Entry *entry = __start_entries; entry < __stop_entries; entry++) {
        size_t base = strcspn(entry->name, "_");
        if (strlen(name) != base || strncmp(name, entry->name, base)) continue;
        outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (entry->since <= version && (!best || entry->since > best->since)) best = entry;
    }
    *function = !best ? NULL : flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? best->per_thread : best->function;
    if (status) *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : outcome;
    return CUDA_SUCCESS;
}
LISTED(cuGetProcAddress_v2, 12000, cuGetProcAddress_v2)

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
LISTED(cuGetProcAddress, 11030, cuGetProcAddress)
