/* Streams. */
#include "internal.h"

Stream *add_stream(Context *context, unsigned flags) {
    for (Stream **link = &context->streams; *link;) {
        if ((*link)->destroyed && !(*link)->oldest) *link = (*link)->next;
        else link = &(*link)->next;
    }
    Stream *stream = zeroed(sizeof *stream);
    *stream = (Stream){.context = context, .next = context->streams, .id = new_id(), .flags = flags};
    return context->streams = stream;
}

static Stream *own_stream(Context *context) {
    for (Stream *stream = context->streams; stream; stream = stream->next)
        if (stream->owner == this_thread()) return stream;
    Stream *stream = add_stream(context, CU_STREAM_DEFAULT);
    stream->owner = this_thread();
    return stream;
}

CUresult find_stream(CUstream handle, bool per_thread, Stream **stream) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *stream = object_of(STREAM, handle);
        return *stream ? (*stream)->context->error : CUDA_ERROR_INVALID_HANDLE;
    }
    CURRENT(context);
    *stream = handle == CU_STREAM_PER_THREAD || (!handle && per_thread) ? own_stream(context) : context->legacy;
    return CUDA_SUCCESS;
}

/* Finds a stream in order to put work on it or wait for it. */
CUresult use_stream(CUstream handle, bool per_thread, Stream **stream) {
    TRY(find_stream(handle, per_thread, stream));
    return *stream == (*stream)->context->legacy ? forbid_legacy_use((*stream)->context) : CUDA_SUCCESS;
}

static CUresult create(CUstream *handle, unsigned flags) {
    CURRENT(context);
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING);
    *handle = open_handle(STREAM, add_stream(context, flags), context);
    return CUDA_SUCCESS;
}

API(cuStreamCreate, 2000, (CUstream *handle, unsigned flags), { return create(handle, flags); })
API(cuStreamCreateWithPriority, 5050, (CUstream *handle, unsigned flags, int priority), { return create(handle, flags); })

/* Work already submitted still runs. */
API(cuStreamDestroy_v2, 4000, (CUstream handle), {
    LOOK_UP(Stream, stream, STREAM, handle);
    TRY(stream->context->error);
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream->destroyed = true;
    close_handle(handle);
    return CUDA_SUCCESS;
})

STREAM_API(cuStreamGetId, _ptsz, 12000, (CUstream handle, unsigned long long *id), {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *id = stream->id;
    return CUDA_SUCCESS;
})

static CUresult context_of(CUstream handle, bool per_thread, CUcontext *context) {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    *context = stream->context->handle;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamGetCtx, _ptsz, 9020, (CUstream handle, CUcontext *context), { return context_of(handle, per_thread, context); })

#if FAKE_CUDA_VERSION >= 12050
STREAM_API(cuStreamGetCtx_v2, _ptsz, 12050, (CUstream handle, CUcontext *context, void **green), {
    if (green) *green = NULL;
    return context_of(handle, per_thread, context);
})
#endif

STREAM_API(cuStreamGetFlags, _ptsz, 5050, (CUstream handle, unsigned *flags), {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    *flags = stream->flags;
    return CUDA_SUCCESS;
})

/* The legacy stream is only idle once the blocking streams are too. */
static CUresult check_idle(CUstream handle, bool per_thread, bool wait) {
    Stream *stream;
    TRY(use_stream(handle, per_thread, &stream));
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(forbid_during_capture());
    bool legacy = stream == stream->context->legacy;
    for (Stream *other = stream->context->streams; other; other = other->next) {
        if (other != stream && !(legacy && !(other->flags & CU_STREAM_NON_BLOCKING))) continue;
        if (wait) TRY(await(end_of(other)));
        else if (other->oldest) return CUDA_ERROR_NOT_READY;
    }
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamQuery, _ptsz, 2000, (CUstream handle), { return check_idle(handle, per_thread, false); })
STREAM_API(cuStreamSynchronize, _ptsz, 2000, (CUstream handle), { return check_idle(handle, per_thread, true); })

STREAM_API(cuLaunchHostFunc, _ptsz, 10000, (CUstream handle, CUhostFn callback, void *data), {
    Stream *stream;
    TRY(use_stream(handle, per_thread, &stream));
    REQUIRE(callback);
    Op *op = new_op(HOST_CALL, NULL, 0);
    op->callback = callback;
    op->callback_data = data;
    return submit(stream, op);
})
