/* The device: worker threads that run each stream's operations in order. */
#include <signal.h>
#include <time.h>

#include "internal.h"

/* How long a fault takes to stop its context. Other streams run on meanwhile, as on real hardware. */
static const struct timespec FAULT_DELAY = {0, 20 * 1000 * 1000};

static pthread_cond_t work_ready = PTHREAD_COND_INITIALIZER, progress = PTHREAD_COND_INITIALIZER;
static int spare_workers; /* those not inside a kernel or callback */
static __thread Context *running_in;

Op *new_op(OpKind kind, const void *data, size_t data_size) {
    Op *op = zeroed(sizeof *op + data_size);
    op->kind = kind;
    op->data_size = data_size;
    if (data) memcpy(op->data, data, data_size);
    return op;
}

Op *copy_op(const Op *original) {
    Op *op = zeroed(sizeof *op + original->data_size);
    memcpy(op, original, sizeof *op + original->data_size);
    op->next = NULL;
    return op;
}

Mark end_of(Stream *stream) { return (Mark){stream, stream->submitted}; }

bool reached(Mark mark) { return !mark.stream || mark.stream->finished >= mark.count; }

CUresult await(Mark mark) {
    if (!mark.stream) return CUDA_SUCCESS;
    while (!reached(mark) && !mark.stream->context->error) pthread_cond_wait(&progress, &lock);
    return mark.stream->context->error;
}

void await_kernels(Context *context) {
    while (context->running) pthread_cond_wait(&progress, &lock);
}

static bool has_older_work(const Stream *stream, const Op *op) { return stream->oldest && stream->oldest->ticket < op->ticket; }

/* The legacy stream and the blocking streams each wait for the other's earlier work. */
static bool implicitly_blocked(const Stream *stream, const Op *op) {
    const Context *context = stream->context;
    if (stream->flags & CU_STREAM_NON_BLOCKING) return false;
    if (stream != context->legacy) return has_older_work(context->legacy, op);
    for (const Stream *other = context->streams; other; other = other->next)
        if (other != stream && !(other->flags & CU_STREAM_NON_BLOCKING) && has_older_work(other, op)) return true;
    return false;
}

/* Operations start in order and retire in order. Records and satisfied waits start, and so leave a
 * shared queue, while the kernel before them still runs. */
static bool can_start(const Stream *stream) {
    const Op *op = stream->unstarted;
    if (!op || stream->context->error) return false;
    if (settings.one_queue && op->ticket != stream->context->started) return false;
    if (implicitly_blocked(stream, op)) return false;
    if (op->kind == RECORD || op->kind == WAIT) return reached(op->awaited);
    return op == stream->oldest || (op->overlaps && stream->oldest->kind == KERNEL);
}

static bool runs_host_code(const Op *op) { return op->kind == KERNEL || op->kind == HOST_CALL; }

/* The stream whose next operation is the oldest that can start. */
static Stream *ready_in(const Context *context, bool host_code_too) {
    Stream *best = NULL;
    for (Stream *stream = context->streams; stream; stream = stream->next)
        if (can_start(stream) && (host_code_too || !runs_host_code(stream->unstarted)))
            if (!best || stream->unstarted->ticket < best->unstarted->ticket) best = stream;
    return best;
}

static Stream *ready_anywhere(void) {
    Stream *stream = NULL;
    for (const Context *context = contexts; context && !stream; context = context->next) stream = ready_in(context, true);
    return stream;
}

static void *work(void *);

static void wake_worker(void) {
    if (!ready_anywhere()) return;
    if (spare_workers) {
        pthread_cond_signal(&work_ready);
        return;
    }
    /* Workers block every signal, so that the program's own threads get them. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL)) misuse("could not start a worker thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    spare_workers++;
}

static CUresult run_host_code(Context *context, const Op *op) {
    spare_workers--;
    context->running++;
    wake_worker();
    pthread_mutex_unlock(&lock);
    running_in = context;
    CUresult error = CUDA_SUCCESS;
    if (op->kind == KERNEL) error = op->body(op->data);
    else op->callback(op->callback_data);
    if (error) nanosleep(&FAULT_DELAY, NULL);
    pthread_mutex_lock(&lock);
    context->running--;
    spare_workers++;
    return error;
}

static _Atomic CUdeviceptr spoiled;

void fakeSpoil(CUdeviceptr address) { spoiled = address; }

static CUresult perform(Context *context, const Op *op) {
    if (runs_host_code(op)) return run_host_code(context, op);
    if (op->kind == FREE) release_allocation(op->to);
    if (op->kind != COPY && op->kind != FILL) return CUDA_SUCCESS;
    if (spoiled && (op->to == spoiled || op->from == spoiled)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!op->to_pageable && !is_mapped(context, op->to, op->bytes)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (op->from && !is_mapped(context, op->from, op->bytes)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    char *to = (char *)op->to;
    if (op->kind == COPY) memmove(to, op->from ? (void *)op->from : op->data, op->bytes);
    else if (op->data_size == 1) memset(to, *op->data, op->bytes);
    else
        for (size_t at = 0; at < op->bytes; at += op->data_size) {
            if (op->data_size == 4) __atomic_store_n((uint32_t *)(to + at), *(uint32_t *)op->data, __ATOMIC_RELEASE);
            else __atomic_store_n((uint64_t *)(to + at), *(uint64_t *)op->data, __ATOMIC_RELEASE);
        }
    return CUDA_SUCCESS;
}

static void run_next(Stream *stream) {
    Context *context = stream->context;
    Op *op = stream->unstarted;
    stream->unstarted = op->next;
    context->started++;
    CUresult error = perform(context, op);
    if (error) poison(context, error);
    op->finished = !context->error;
    while ((op = stream->oldest) && op->finished) {
        stream->oldest = op->next;
        stream->finished++;
        free(op);
    }
    pthread_cond_broadcast(&progress);
}

/* Writes that were already cleared to run still land, however busy the host is. */
void poison(Context *context, CUresult error) {
    for (Stream *stream; (stream = ready_in(context, false));) run_next(stream);
    if (!context->error) context->error = error;
    pthread_cond_broadcast(&progress);
}

static void *work(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        Stream *stream = ready_anywhere();
        if (stream) run_next(stream);
        else pthread_cond_wait(&work_ready, &lock);
    }
    return NULL;
}

/* Takes the operation over, also when it fails. */
CUresult submit(Stream *stream, Op *op) {
    if (stream->capture) return capture_op(stream, op);
    Context *context = stream->context;
    while (stream->submitted - stream->finished >= settings.queue_depth && !context->error)
        pthread_cond_wait(&progress, &lock);
    if (context->error) {
        free(op);
        return context->error;
    }
    op->ticket = context->submitted++;
    stream->submitted++;
    if (stream->oldest) stream->newest->next = op;
    else stream->oldest = op;
    stream->newest = op;
    if (!stream->unstarted) stream->unstarted = op;
    wake_worker();
    return CUDA_SUCCESS;
}

bool fakeIsLive(CUdeviceptr address, size_t bytes) {
    pthread_mutex_lock(&lock);
    bool live = is_mapped(running_in, address, bytes);
    pthread_mutex_unlock(&lock);
    return live;
}

bool fakeShouldStop(void) {
    if (!running_in) return false;
    pthread_mutex_lock(&lock);
    bool stop = running_in->error || running_in->destroyed;
    pthread_mutex_unlock(&lock);
    return stop;
}
