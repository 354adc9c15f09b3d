/* Events, and how streams join a capture through them. */
#include "internal.h"

typedef struct {
    Context *context;
    Mark mark;
    Capture *capture; /* set if it was last recorded in one; `mark` then counts that capture's nodes */
} Event;

API(cuEventCreate, 2000, (CUevent *handle, unsigned flags), {
    CURRENT(context);
    Event *event = zeroed(sizeof *event);
    event->context = context;
    *handle = open_handle(EVENT, event, context);
    return CUDA_SUCCESS;
})

API(cuEventDestroy_v2, 4000, (CUevent handle), {
    LOOK_UP(Event, event, EVENT, handle);
    TRY(event->context->error);
    close_handle(handle);
    free(event);
    return CUDA_SUCCESS;
})

static CUresult record(CUevent handle, CUstream on, bool per_thread) {
    Stream *stream;
    TRY(use_stream(on, per_thread, &stream));
    LOOK_UP(Event, event, EVENT, handle);
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    if ((event->capture = stream->capture)) {
        event->mark = (Mark){stream, stream->capture->graph->count};
        return stream->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    }
    TRY(submit(stream, new_op(RECORD, NULL, 0)));
    event->mark = end_of(stream);
    return CUDA_SUCCESS;
}

STREAM_API(cuEventRecord, _ptsz, 2000, (CUevent handle, CUstream on), { return record(handle, on, per_thread); })
STREAM_API(cuEventRecordWithFlags, _ptsz, 11010, (CUevent handle, CUstream on, unsigned flags),
           { return record(handle, on, per_thread); })

static CUresult check_reached(CUevent handle, bool wait) {
    LOOK_UP(Event, event, EVENT, handle);
    TRY(event->context->error);
    if (event->capture) return invalidate(event->capture, CUDA_ERROR_CAPTURED_EVENT);
    TRY(forbid_during_capture());
    return wait ? await(event->mark) : reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventQuery, 2000, (CUevent handle), { return check_reached(handle, false); })
API(cuEventSynchronize, 2000, (CUevent handle), { return check_reached(handle, true); })

static CUresult join_capture(Stream *stream, const Event *event) {
    Capture *capture = event->capture;
    if (capture->ended) return CUDA_ERROR_INVALID_VALUE;
    if (stream == stream->context->legacy) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream->capture = capture;
    /* The waiting stream takes over the duty of leading the awaited nodes back to the origin. */
    Stream *awaited = event->mark.stream;
    if (awaited != stream && awaited->unjoined && awaited->unjoined <= event->mark.count) {
        if (stream != capture->origin && awaited->unjoined > stream->unjoined) stream->unjoined = awaited->unjoined;
        awaited->unjoined = 0;
    }
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamWaitEvent, _ptsz, 3020, (CUstream on, CUevent handle, unsigned flags), {
    Stream *stream;
    TRY(use_stream(on, per_thread, &stream));
    LOOK_UP(Event, event, EVENT, handle);
    if (event->capture) return join_capture(stream, event);
    if (stream->capture) return event->mark.stream ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    Op *op = new_op(WAIT, NULL, 0);
    op->awaited = event->mark;
    return submit(stream, op);
})
