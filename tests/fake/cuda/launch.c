/* Modules, libraries and kernel launches. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

enum { MAX_PARAMS = sizeof((FakeKernel *)0)->param_sizes / sizeof(size_t) };

typedef struct {
    const FakeKernel *kernel;
    Context *context; /* null for a library's kernel, which runs in any context */
    void *handle;
} Function;

typedef struct {
    void *object;
    size_t count;
    Function functions[];
} Module;

static CUresult load(const void *image, Context *context, void **handle) {
    REQUIRE(image);
    uint32_t magic;
    memcpy(&magic, image, sizeof magic);
    void *object = open_image(image);
    if (!object && (magic == 0xBA55ED50 || magic == 0x466243B1)) /* a fatbin, or nvcc's wrapper around one */
        return logged(CUDA_ERROR_NO_BINARY_FOR_GPU, "No kernel image is available for a device of compute capability 9.0");
    const FakeKernel *kernels = object ? dlsym(object, "kernels") : image;
    size_t count = 0;
    while (kernels[count].name) count++;
    Module *module = zeroed(sizeof *module + count * sizeof(Function));
    module->object = object;
    module->count = count;
    for (size_t i = 0; i < count; i++) module->functions[i] = (Function){&kernels[i], context, NULL};
    *handle = open_handle(context ? MODULE : LIBRARY, module, context);
    return CUDA_SUCCESS;
}

static CUresult find(Kind kind, void *handle, const char *name, void **found) {
    LOOK_UP(Module, module, kind, handle);
    for (Function *function = module->functions; function < module->functions + module->count; function++) {
        if (strcmp(function->kernel->name, name)) continue;
        if (!function->handle) function->handle = open_handle(kind == MODULE ? FUNCTION : LIBRARY_KERNEL, function, module);
        *found = function->handle;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult unload(Kind kind, void *handle) {
    LOOK_UP(Module, module, kind, handle);
    close_handles_of(module);
    close_handle(handle);
    free(module);
    return CUDA_SUCCESS;
}

API(cuModuleLoadData, 2000, (CUmodule *module, const void *image), {
    CURRENT(context);
    return load(image, context, (void **)module);
})

API(cuModuleGetFunction, 2000, (CUfunction *function, CUmodule module, const char *name), {
    CURRENT(context);
    return find(MODULE, module, name, (void **)function);
})

API(cuModuleLoad, 2000, (CUmodule *module, const char *path), {
    CURRENT(context);
    int file = open(path, O_RDONLY);
    REQUIRE(file >= 0);
    void *image = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    return load(image, context, (void **)module);
})

API(cuModuleGetGlobal_v2, 3020, (CUdeviceptr *address, size_t *bytes, CUmodule handle, const char *name), {
    CURRENT(context);
    LOOK_UP(Module, module, MODULE, handle);
    void *variable = module->object ? dlsym(module->object, name) : NULL;
    const ElfW(Sym) *symbol;
    if (!variable || !dladdr1(variable, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT)) return CUDA_ERROR_NOT_FOUND;
    add_mapping(context, *address = (CUdeviceptr)variable, *bytes = symbol->st_size);
    return CUDA_SUCCESS;
})

API(cuModuleUnload, 2000, (CUmodule module), {
    CURRENT(context);
    return unload(MODULE, module);
})

API(cuLibraryLoadData, 12000,
    (CUlibrary *library, const void *image, int *jit, void **jit_values, unsigned jit_count, int *options, void **values, unsigned count),
    { return load(image, NULL, (void **)library); })
API(cuLibraryGetKernel, 12000, (CUkernel *kernel, CUlibrary library, const char *name),
    { return find(LIBRARY, library, name, (void **)kernel); })
API(cuLibraryUnload, 12000, (CUlibrary library), { return unload(LIBRARY, library); })

/* Fills in each parameter's offset and the total size; returns how many there are. */
static size_t lay_out(const FakeKernel *kernel, size_t offsets[MAX_PARAMS], size_t *total) {
    size_t count = 0;
    for (*total = 0; count < MAX_PARAMS && kernel->param_sizes[count]; count++) {
        size_t size = kernel->param_sizes[count], alignment = size % 8 ? size & -size : 8;
        offsets[count] = (*total + alignment - 1) & -alignment;
        *total = offsets[count] + size;
    }
    return count;
}

#if FAKE_CUDA_VERSION >= 12040
static CUresult name_of(Kind kind, void *handle, const char **name) {
    LOOK_UP(Function, function, kind, handle);
    if (function->context) TRY(function->context->error);
    *name = function->kernel->name;
    return CUDA_SUCCESS;
}

static CUresult param_of(Kind kind, void *handle, size_t index, size_t *offset, size_t *size) {
    LOOK_UP(Function, function, kind, handle);
    if (function->context) TRY(function->context->error);
    size_t offsets[MAX_PARAMS], total;
    REQUIRE(index < lay_out(function->kernel, offsets, &total));
    *offset = offsets[index];
    if (size) *size = function->kernel->param_sizes[index];
    return CUDA_SUCCESS;
}

API(cuFuncGetName, 12030, (const char **name, CUfunction handle), { return name_of(FUNCTION, handle, name); })
API(cuKernelGetName, 12030, (const char **name, CUkernel handle), { return name_of(LIBRARY_KERNEL, handle, name); })
API(cuFuncGetParamInfo, 12040, (CUfunction handle, size_t index, size_t *offset, size_t *size),
    { return param_of(FUNCTION, handle, index, offset, size); })
API(cuKernelGetParamInfo, 12040, (CUkernel handle, size_t index, size_t *offset, size_t *size),
    { return param_of(LIBRARY_KERNEL, handle, index, offset, size); })
#endif

static CUresult check_shape(const CUlaunchConfig *c) {
    uint64_t threads = (uint64_t)c->blockDimX * c->blockDimY * c->blockDimZ;
    if (!threads || threads > 1024 || c->blockDimZ > 64)
        return logged(CUDA_ERROR_INVALID_VALUE, "Block dimensions (%u,%u,%u) are outside the limit of 1024 threads", c->blockDimX,
                      c->blockDimY, c->blockDimZ);
    if (!c->gridDimX || !c->gridDimY || !c->gridDimZ || c->gridDimX > INT32_MAX || c->gridDimY > 65535 || c->gridDimZ > 65535)
        return logged(CUDA_ERROR_INVALID_VALUE, "Grid dimensions (%u,%u,%u) are outside the limits (2147483647,65535,65535)",
                      c->gridDimX, c->gridDimY, c->gridDimZ);
    return CUDA_SUCCESS;
}

static CUresult launch(const CUlaunchConfig *config, bool per_thread, CUfunction handle, void **params, void **extra) {
    Stream *stream;
    TRY(use_stream(config->hStream, per_thread, &stream));
    Function *function = object_of(FUNCTION, handle);
    if (!function) function = object_of(LIBRARY_KERNEL, handle);
    if (!function || (function->context && function->context != stream->context))
        return logged(CUDA_ERROR_INVALID_HANDLE, "The function does not belong to the stream's context");
    TRY(check_shape(config));

    size_t offsets[MAX_PARAMS], total, count = lay_out(function->kernel, offsets, &total), packed_size = 0;
    const void *packed = NULL;
    for (void **item = extra; item && *item != CU_LAUNCH_PARAM_END; item += 2) {
        if (*item == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = item[1];
        if (*item == CU_LAUNCH_PARAM_BUFFER_SIZE) packed_size = *(size_t *)item[1];
    }
    if (params ? packed != NULL : count && (!packed || packed_size < total))
        return logged(CUDA_ERROR_INVALID_VALUE, "The kernel's parameters must come in exactly one of kernelParams and extra");

    Op *op = new_op(KERNEL, packed, total);
    for (size_t i = 0; params && i < count; i++) memcpy(op->data + offsets[i], params[i], function->kernel->param_sizes[i]);
    op->body = function->kernel->body;
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            op->overlaps = config->attrs[i].value.programmaticStreamSerializationAllowed;
    return submit(stream, op);
}

STREAM_API(cuLaunchKernel, _ptsz, 4000, (CUfunction function, LAUNCH_SHAPE, CUstream stream, void **params, void **extra), {
    return launch(&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream, NULL, 0}, per_thread, function, params, extra);
})

API(cuLaunchGrid, 2000, (CUfunction function, int width, int height),
    { return launch(&(CUlaunchConfig){width, height, 1, 1, 1, 1, 0, NULL, NULL, 0}, false, function, NULL, NULL); })

STREAM_API(cuLaunchCooperativeKernel, _ptsz, 9000, (CUfunction function, LAUNCH_SHAPE, CUstream stream, void **params), {
    return launch(&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream, NULL, 0}, per_thread, function, params, NULL);
})

STREAM_API(cuLaunchKernelEx, _ptsz, 11060, (const CUlaunchConfig *config, CUfunction function, void **params, void **extra), {
    REQUIRE(config);
    return launch(config, per_thread, function, params, extra);
})
