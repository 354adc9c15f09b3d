/* One rank of a job: ./rank [RANK:MISHAP]...
 *
 * The ranks take ten steps, each with a kernel and an all-reduce, and meet in the file `board`.
 * A mishap comes at step 4, or at the step after a second colon. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "testing.h"

static struct { int broken, all_reduces[64]; } *board;
static int rank, size = 1, lost;

static int variable(const char *const *names, int otherwise) {
    for (; *names; names++)
        if (getenv(*names)) return atoi(getenv(*names));
    return otherwise;
}

static CUresult await_peers(int wanted) {
    for (int peer = 0; peer < size && !lost; peer++)
        while (__atomic_load_n(&board->all_reduces[peer], __ATOMIC_ACQUIRE) < wanted && !lost)
            lost = fakeAwait(&board->broken, 2) && board->all_reduces[peer] < wanted;
    return CUDA_SUCCESS;
}

static CUresult all_reduce(const void *params) {
    return await_peers(__atomic_add_fetch(&board->all_reduces[rank], 1, __ATOMIC_ACQ_REL));
}

static CUresult broadcast(const void *params) { return await_peers(1 << 30); }

static const FakeKernel NCCL[] = {
    {"ncclDevKernel_AllReduce_Sum_f32_RING_LL", all_reduce, {0}},
    {"ncclDevKernel_Broadcast_RING_LL", broadcast, {0}},
    {0},
};

static void die(const char *last_words) {
    fputs(last_words, stderr);
    raise_flag(&board->broken);
    exit(1);
}

int main(int count, char **arguments) {
    rank = variable((const char *[]){"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", NULL}, 0);
    size = variable((const char *[]){"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS", NULL}, 1);
    int file = open("board", O_RDWR | O_CREAT, 0600), mishap_at = -1, never = 0;
    CHECK(ftruncate(file, sizeof *board));
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char mishap[32] = "", text[256];
    for (int at = 1; at < count; at++)
        if (atoi(arguments[at]) == rank) mishap_at = 4, sscanf(arguments[at], "%*d:%31[a-z]:%d", mishap, &mishap_at);

    Gpu gpu = open_gpu(variable((const char *[]){"GPU", NULL}, rank % 2));
    CUmodule nccl;
    CUfunction reduce, cast;
    CHECK(cuModuleLoadData(&nccl, NCCL));
    CHECK(cuModuleGetFunction(&reduce, nccl, NCCL[0].name));
    CHECK(cuModuleGetFunction(&cast, nccl, NCCL[1].name));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int step = 0; step < 10; step++) {
#define NOW(name) (step == mishap_at && !strcmp(mishap, name))
        CHECK(LAUNCH(gpu.noop, NULL)); /* forward */
        if (NOW("fault") || NOW("outlive")) LAUNCH(gpu.fault, NULL, &(int){700}); /* culprit */
        if (NOW("touch")) LAUNCH(gpu.touch, NULL, &(CUdeviceptr){0x7e0000001000});
        if (NOW("spin")) CHECK(LAUNCH(gpu.wait_flag, NULL, UNTIL(&never, 0, NULL)));
        int failed = cuCtxSynchronize();
        if (NOW("linger") || NOW("outlive")) printf("ready %d\n", getpid()), pause();
        if (failed) die("CUDA error: an illegal memory access was encountered\n");
        if (NOW("leave")) return 0;
        if (NOW("vanish")) raise(SIGKILL);
        if (NOW("kill")) raise_flag(&board->broken), raise(SIGKILL);
        if (NOW("raise")) snprintf(text, sizeof text, "[rank%d]: KeyError: 'mask'\n", rank), die(text);
        CHECK(LAUNCH(NOW("broadcast") ? cast : reduce, NULL)); /* collective */
        CHECK(cuCtxSynchronize());
        /* A rank whose own mishap is still to come carries on. */
        if (lost && step >= mishap_at) snprintf(text, sizeof text, "[rank%d]: NCCL error: ncclRemoteError: remote process exited\n", rank), die(text);
    }
    return 0;
}
