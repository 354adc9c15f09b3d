/* Comes before each test's C text. A program exits with 3 if the GPU faulted, and 1 if a check failed. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

static Gpu gpu;
static int go, never;

/* Starts a `main` that has the first GPU open. */
#define SCENE                                                \
    static int scene(void);                                  \
    int main(void) { gpu = open_gpu(0); return scene(); }    \
    static int scene(void)

#define AWAIT(flag) EXPECT(fakeAwait(flag, 60000), true)

/* Returns once the kernel is running. It ends with `error` when the flag is raised. */
#define START(kernel, stream, flag, error)                          \
    do {                                                            \
        int *started = calloc(1, sizeof *started);                  \
        CHECK(LAUNCH(kernel, stream, UNTIL(flag, error, started))); \
        AWAIT(started);                                             \
    } while (0)

/* A running kernel that faults in `finish`, and one that runs until its context dies. */
#define DOOMED(stream) START(gpu.wait_flag, stream, &go, 700)
#define BUSY(stream) START(gpu.wait_flag, stream, &never, 0)
#define NOOP(stream) CHECK(LAUNCH(gpu.noop, stream))

static inline int finish(void) {
    raise_flag(&go);
    return cuCtxSynchronize() ? 3 : 0;
}

static inline CUstream apart(void) { return new_stream(CU_STREAM_NON_BLOCKING); }

/* Loads a kernel of the test's own. The last arguments are its parameters' sizes. */
#define KERNEL(name, body, ...) load_kernel((FakeKernel){name, body, {__VA_ARGS__}})
#define WAITER(name) KERNEL(name, fakeWaitFlag, 8, 4, 4, 8)
static inline CUfunction load_kernel(FakeKernel kernel) {
    FakeKernel *image = calloc(2, sizeof *image);
    CUmodule module;
    CUfunction function;
    *image = kernel;
    CHECK(cuModuleLoadData(&module, image));
    CHECK(cuModuleGetFunction(&function, module, kernel.name));
    return function;
}

static inline void *in_context(void *action) {
    CHECK(cuCtxSetCurrent(gpu.context));
    ((void (*)(void))action)();
    return NULL;
}

static inline pthread_t spawn(void (*action)(void)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, in_context, action));
    return thread;
}

static inline void join(pthread_t thread) { CHECK(pthread_join(thread, NULL)); }

static inline int status_of(pid_t child) {
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    return status;
}

/* Ends a capture, which must be intact and hold this many nodes. */
static inline CUgraphExec end_capture(CUstream stream, size_t nodes) {
    CUgraph graph;
    CUgraphExec executable;
    size_t count = 0;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &count));
    EXPECT(count, nodes);
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}
