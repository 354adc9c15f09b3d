/* Contexts, and each thread's stack of them. */
#include "internal.h"

Context *contexts;

static struct {
    CUcontext handle;
    Context *context; /* null between a reset and the next retain */
    int references;
} primaries[DEVICES];

enum { STACK_LIMIT = 32 };
static __thread CUcontext stack[STACK_LIMIT];
static __thread int depth;

/* A null handle means the current context. */
static CUresult find_context(CUcontext handle, Context **context) {
    *context = object_of(CONTEXT, handle ? handle : depth ? stack[depth - 1] : NULL);
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult current_context(Context **context) {
    TRY(find_context(NULL, context));
    return (*context)->error;
}

CUresult synchronize(Context *context) {
    for (Stream *stream = context->streams; stream; stream = stream->next) TRY(await(end_of(stream)));
    return context->error;
}

static Context *create(CUdevice device, CUcontext handle) {
    Context *context = zeroed(sizeof *context);
    *context = (Context){.next = contexts, .id = new_id(), .device = device};
    context->handle = handle ? handle : open_handle(CONTEXT, context, NULL);
    rebind_handle(context->handle, context);
    context->legacy = add_stream(context, CU_STREAM_DEFAULT);
    return contexts = context;
}

static void destroy(Context *context) {
    synchronize(context);
    context->destroyed = true;
    await_kernels(context);
    abandon_captures(context);
    release_memory_of(context);
    close_handles_of(context);
    Context **link = &contexts;
    while (*link != context) link = &(*link)->next;
    *link = context->next;
}

static CUresult push(CUcontext handle) {
    if (!object_of(CONTEXT, handle)) return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == STACK_LIMIT) misuse("overflowed the context stack: a push lacks its pop");
    stack[depth++] = handle;
    return CUDA_SUCCESS;
}

#define REQUIRE_DEVICE(device) TRY(device >= 0 && device < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE)

API(cuDevicePrimaryCtxRetain, 7000, (CUcontext *handle, CUdevice device), {
    REQUIRE_DEVICE(device);
    if (!primaries[device].context) primaries[device].context = create(device, primaries[device].handle);
    primaries[device].references++;
    *handle = primaries[device].handle = primaries[device].context->handle;
    return CUDA_SUCCESS;
})

static CUresult reset_primary(CUdevice device) {
    REQUIRE_DEVICE(device);
    Context *context = primaries[device].context;
    if (!context) return CUDA_SUCCESS;
    destroy(context);
    rebind_handle(context->handle, NULL);
    primaries[device].context = NULL;
    return CUDA_SUCCESS;
}

static CUresult release_primary(CUdevice device) {
    REQUIRE_DEVICE(device);
    if (!primaries[device].references) return CUDA_ERROR_INVALID_CONTEXT;
    return --primaries[device].references ? CUDA_SUCCESS : reset_primary(device);
}

API(cuDevicePrimaryCtxReset, 7000, (CUdevice device), { return reset_primary(device); })
API(cuDevicePrimaryCtxReset_v2, 11000, (CUdevice device), { return reset_primary(device); })
API(cuDevicePrimaryCtxRelease, 7000, (CUdevice device), { return release_primary(device); })
API(cuDevicePrimaryCtxRelease_v2, 11000, (CUdevice device), { return release_primary(device); })

API(cuDevicePrimaryCtxGetState, 7000, (CUdevice device, unsigned *flags, int *active), {
    REQUIRE_DEVICE(device);
    *flags = 0;
    *active = primaries[device].context != NULL;
    return CUDA_SUCCESS;
})

static CUresult create_current(CUcontext *handle, CUdevice device) {
    REQUIRE_DEVICE(device);
    return push(*handle = create(device, NULL)->handle);
}

API(cuCtxCreate_v2, 3020, (CUcontext *handle, unsigned flags, CUdevice device), { return create_current(handle, device); })
API(cuCtxCreate_v3, 11040, (CUcontext *handle, void *affinities, int count, unsigned flags, CUdevice device),
    { return create_current(handle, device); })

API(cuCtxDestroy_v2, 4000, (CUcontext handle), {
    Context *context = object_of(CONTEXT, handle);
    if (!context || primaries[context->device].context == context) return CUDA_ERROR_INVALID_CONTEXT;
    destroy(context);
    close_handle(handle);
    if (depth && stack[depth - 1] == handle) depth--;
    return CUDA_SUCCESS;
})

API(cuCtxPushCurrent_v2, 4000, (CUcontext handle), { return push(handle); })

API(cuCtxPopCurrent_v2, 4000, (CUcontext *handle), {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (handle) *handle = stack[depth];
    return CUDA_SUCCESS;
})

API(cuCtxSetCurrent, 4000, (CUcontext handle), {
    if (handle && !object_of(CONTEXT, handle)) return CUDA_ERROR_INVALID_CONTEXT;
    if (depth) depth--;
    return handle ? push(handle) : CUDA_SUCCESS;
})

API(cuCtxGetCurrent, 4000, (CUcontext *handle), {
    *handle = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
})

API(cuCtxGetId, 12000, (CUcontext handle, unsigned long long *id), {
    Context *context;
    TRY(find_context(handle, &context));
    TRY(context->error);
    *id = context->id;
    return CUDA_SUCCESS;
})

API(cuCtxGetStreamPriorityRange, 5050, (int *least, int *greatest), {
    CURRENT(context);
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return CUDA_SUCCESS;
})

static CUresult device_of(CUcontext handle, CUdevice *device) {
    Context *context;
    TRY(find_context(handle, &context));
    TRY(context->error);
    *device = context->device;
    return CUDA_SUCCESS;
}

static CUresult synchronize_handle(CUcontext handle) {
    Context *context;
    TRY(find_context(handle, &context));
    TRY(forbid_during_capture_in(context));
    return synchronize(context);
}

API(cuCtxGetDevice, 2000, (CUdevice *device), { return device_of(NULL, device); })
API(cuCtxSynchronize, 2000, (void), { return synchronize_handle(NULL); })

#if FAKE_CUDA_VERSION >= 13000
API(cuCtxCreate_v4, 12050, (CUcontext *handle, void *options, unsigned flags, CUdevice device),
    { return create_current(handle, device); })
API(cuCtxGetDevice_v2, 13000, (CUdevice *device, CUcontext handle), { return device_of(handle, device); })
API(cuCtxSynchronize_v2, 13000, (CUcontext handle), { return synchronize_handle(handle); })
#endif

LOCKED(fakePoison, (CUcontext handle, CUresult error), false, {
    Context *context;
    TRY(find_context(handle, &context));
    poison(context, error);
    return CUDA_SUCCESS;
})
