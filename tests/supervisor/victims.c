/* ./victims COUNT SEED: forks busy GPU processes, and kills each with SIGKILL at a random moment.
 * It prints each one's id, and how many of its launches had returned. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

enum { THREADS = 2 };
static struct { int begun, launches; } *progress;
static Gpu gpu;

static void *work(void *unused) {
    CHECK(cuCtxSetCurrent(gpu.context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int round = 0;; round++) {
        CUdeviceptr memory;
        CHECK(cuMemAlloc_v2(&memory, 256));
        for (int i = 0; i < 4; i++) {
            CHECK(LAUNCH(gpu.touch, stream, &memory));
            __atomic_add_fetch(&progress->launches, 1, __ATOMIC_SEQ_CST);
            raise_flag(&progress->begun);
        }
        CHECK(cuStreamSynchronize(stream));
        CHECK(cuMemFree_v2(memory));
        /* However late the signal comes, the ring does not overflow. */
        while (round == 200) pause();
    }
}

int main(int count, char **arguments) {
    progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    srand(atoi(arguments[2]));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int left = atoi(arguments[1]); left > 0; left--) {
        progress->begun = progress->launches = 0;
        pid_t child = fork();
        if (!child) {
            gpu = open_gpu(0);
            for (int i = 1; i < THREADS; i++) pthread_create(&(pthread_t){0}, NULL, work, NULL);
            work(NULL);
        }
        /* One in four is killed while the probe is still setting itself up. */
        bool early = rand() % 4 == 0;
        while (!early && !__atomic_load_n(&progress->begun, __ATOMIC_ACQUIRE)) usleep(100);
        usleep(rand() % (early ? 15000 : 2000));
        int status;
        CHECK(kill(child, SIGKILL));
        EXPECT(waitpid(child, &status, 0), child);
        EXPECT(status, SIGKILL);
        printf("%d %d\n", child, progress->launches);
    }
    return 0;
}
