/* Stream capture and graphs. A graph replays its nodes one after another, in the order of capture. */
#include "internal.h"

static Capture *open_captures;
static __thread int thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void append(Graph *graph, Op *op) {
    if (graph->last) graph->last->next = op;
    else graph->first = op;
    graph->last = op;
    graph->count++;
}

static CUresult destroy_graph(Kind kind, void *handle) {
    LOOK_UP(Graph, graph, kind, handle);
    for (Op *op = graph->first, *next; op; op = next) {
        next = op->next;
        free(op);
    }
    free(graph);
    close_handle(handle);
    return CUDA_SUCCESS;
}

CUresult capture_op(Stream *stream, Op *op) {
    Capture *capture = stream->capture;
    if (capture->invalid) {
        free(op);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    append(capture->graph, op);
    if (stream != capture->origin) stream->unjoined = capture->graph->count;
    return CUDA_SUCCESS;
}

CUresult invalidate(Capture *capture, CUresult error) {
    if (!capture->invalid && !capture->ended) complain("invalidated a stream capture");
    capture->invalid = true;
    return error;
}

/* For the calls that the driver counts as potentially unsafe: the capture modes decide. */
CUresult forbid_during_capture(void) {
    CUresult error = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return error;
    for (Capture *capture = open_captures; capture; capture = capture->next) {
        bool own = capture->thread == this_thread() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        bool global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (own || global) error = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return error;
}

/* For calls that wait for a whole context: no mode allows them. */
CUresult forbid_during_capture_in(const Context *context) {
    CUresult error = CUDA_SUCCESS;
    for (Capture *capture = open_captures; capture; capture = capture->next)
        if (capture->origin->context == context) error = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return error;
}

static Capture *blocking_capture(const Context *context) {
    for (const Stream *stream = context->streams; stream; stream = stream->next)
        if (stream->capture && !(stream->flags & CU_STREAM_NON_BLOCKING)) return stream->capture;
    return NULL;
}

/* Stricter than the real driver, which allows it while only non-blocking streams capture. */
CUresult forbid_legacy_use(const Context *context) {
    Capture *capture = blocking_capture(context);
    return capture ? invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : forbid_during_capture();
}

/* Returns whether every stream that joined led back to the origin. */
static bool close_capture(Capture *capture) {
    bool joined = true;
    for (Context *context = contexts; context; context = context->next)
        for (Stream *stream = context->streams; stream; stream = stream->next) {
            if (stream->capture != capture) continue;
            joined &= !stream->unjoined;
            stream->capture = NULL;
            stream->unjoined = 0;
        }
    Capture **link = &open_captures;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    capture->ended = true;
    return joined;
}

void abandon_captures(const Context *context) {
    for (Capture *capture = open_captures; capture; capture = capture->next)
        if (capture->origin->context == context) close_capture(capture);
}

API(cuThreadExchangeStreamCaptureMode, 10010, (int *mode), {
    REQUIRE(mode && (unsigned)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    int before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
})

STREAM_API(cuStreamBeginCapture_v2, _ptsz, 10010, (CUstream handle, int mode), {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    Capture *capture = zeroed(sizeof *capture);
    *capture = (Capture){.next = open_captures, .id = new_id(), .thread = this_thread(), .mode = mode, .origin = stream};
    capture->graph = zeroed(sizeof(Graph));
    capture->handle = open_handle(GRAPH, capture->graph, NULL);
    open_captures = stream->capture = capture;
    return CUDA_SUCCESS;
})

STREAM_API(cuStreamEndCapture, _ptsz, 10000, (CUstream handle, CUgraph *graph), {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    Capture *capture = stream->capture;
    *graph = NULL;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (stream != capture->origin) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread())
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    if (!close_capture(capture) || capture->invalid) {
        destroy_graph(GRAPH, capture->handle);
        return capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    *graph = capture->handle;
    return CUDA_SUCCESS;
})

/* The one dependency is the node captured last. */
static CUresult describe(CUstream handle, bool per_thread, int *status, uint64_t *id, CUgraph *graph, const CUgraphNode **nodes,
                         size_t *count) {
    Stream *stream;
    TRY(find_stream(handle, per_thread, &stream));
    if (stream == stream->context->legacy && blocking_capture(stream->context)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    Capture *capture = stream->capture;
    *status = !capture ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id) *id = capture->id;
    if (graph) *graph = capture->handle;
    if (nodes) *nodes = (const CUgraphNode *)&capture->graph->last;
    if (count) *count = capture->graph->last != NULL;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamIsCapturing, _ptsz, 10000, (CUstream handle, int *status),
           { return describe(handle, per_thread, status, NULL, NULL, NULL, NULL); })
STREAM_API(cuStreamGetCaptureInfo_v2, _ptsz, 11030,
           (CUstream handle, int *status, uint64_t *id, CUgraph *graph, const CUgraphNode **nodes, size_t *count),
           { return describe(handle, per_thread, status, id, graph, nodes, count); })

#if FAKE_CUDA_VERSION >= 12030
STREAM_API(cuStreamGetCaptureInfo_v3, _ptsz, 12030,
           (CUstream handle, int *status, uint64_t *id, CUgraph *graph, const CUgraphNode **nodes, const void **edges, size_t *count), {
    static const uint64_t default_edge;
    if (edges) *edges = &default_edge;
    return describe(handle, per_thread, status, id, graph, nodes, count);
})
#endif

API(cuGraphGetNodes, 10000, (CUgraph handle, CUgraphNode *nodes, size_t *count), {
    LOOK_UP(Graph, graph, GRAPH, handle);
    if (!nodes || *count > graph->count) *count = graph->count;
    Op *op = graph->first;
    for (size_t i = 0; nodes && i < *count; i++, op = op->next) nodes[i] = (CUgraphNode)op;
    return CUDA_SUCCESS;
})

API(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *executable, CUgraph handle, unsigned long long flags), {
    CURRENT(context);
    LOOK_UP(Graph, graph, GRAPH, handle);
    Graph *copy = zeroed(sizeof *copy);
    for (const Op *op = graph->first; op; op = op->next) append(copy, copy_op(op));
    *executable = open_handle(GRAPH_EXEC, copy, context);
    return CUDA_SUCCESS;
})

STREAM_API(cuGraphLaunch, _ptsz, 10000, (CUgraphExec executable, CUstream handle), {
    Stream *stream;
    TRY(use_stream(handle, per_thread, &stream));
    LOOK_UP(Graph, graph, GRAPH_EXEC, executable);
    for (const Op *op = graph->first; op; op = op->next) TRY(submit(stream, copy_op(op)));
    return CUDA_SUCCESS;
})

API(cuGraphDestroy, 10000, (CUgraph handle), { return destroy_graph(GRAPH, handle); })
API(cuGraphExecDestroy, 10000, (CUgraphExec handle), { return destroy_graph(GRAPH_EXEC, handle); })
