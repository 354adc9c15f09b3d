/* Comes before each test's C text, after scene.h and libraries.h. */
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
/* An address with nothing near it, for fakePlace. */
#define FAR 0x600000000000ull

/* Print an error and exit, as programs' check macros do. */
#define OR_DIE(call, who, describe)                                                         \
    do {                                                                                    \
        int status_ = (call);                                                               \
        if (status_) {                                                                      \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, who, describe(status_)); \
            exit(1);                                                                        \
        }                                                                                   \
    } while (0)
#define MUST(call) OR_DIE(call, "CUDA error", error_text)
#define DNN(call) OR_DIE(call, "cuDNN", cudnnGetErrorString)
#define BLAS(call) OR_DIE(call, "cuBLAS", cublasGetStatusName)

static inline const char *error_text(CUresult error) {
    const char *text = "unknown";
    cuGetErrorString(error, &text);
    return text;
}

#define ALLOC(bytes) ({ CUdeviceptr address_; MUST(cuMemAlloc_v2(&address_, bytes)); address_; })
#define ALLOC_AT(address, bytes) (fakePlace(address), ALLOC(bytes))
#define SYNC() MUST(cuCtxSynchronize())
#define NIL &(CUdeviceptr){0}

/* A kernel that ends with `outcome`, whatever it is given. The last arguments are its parameters' sizes. */
static int outcome;
static inline CUresult scripted(const void *params) { return outcome; }
#define SCRIPTED(name, ...) KERNEL(name, scripted, __VA_ARGS__)
/* Lets all earlier work pass, and has later scripted kernels fail. */
#define FAIL_WITH(error) do { SYNC(); outcome = error; } while (0)

/* Opens a function that looks like one of PyTorch's ops on the stack. */
#define OP void op(void) __asm__("_ZN2at4_ops3add4callEv"); void op(void)

/* A launch with the shape of the prepared core dump, and that dump's arrival. */
#define LAUNCH_DUMPED(function, ...) CHECK(cuLaunchKernel(function, 64, 2, 1, 256, 1, 1, 0, NULL, (void *[]){__VA_ARGS__}, NULL))
static inline int dump(void) {
    const char *pattern = getenv("CUDA_COREDUMP_FILE"), *pid = strstr(pattern, "%p");
    char path[4096];
    snprintf(path, sizeof path, "%.*s%d%s", (int)(pid - pattern), pattern, getpid(), pid + 2);
    CHECK(rename("prepared", path));
    return finish();
}

/* A fatbin with one entry, which the fake driver refuses. Kind 1 is PTX 9.1, and 2 a cubin. */
static inline const void *fatbin(int kind, int sm) {
    static uint32_t image[22] = {0xBA55ED50, 0x100001, 72};
    image[4] = kind, image[5] = 64, image[6] = 8, image[10] = 0x90001, image[11] = sm;
    return image;
}

#define HANDLE(create) ({ Handle handle_; CHECK(create(&handle_)); handle_; })
static inline Handle tensor(int n, int c) {
    Handle layout = HANDLE(cudnnCreateTensorDescriptor);
    CHECK(cudnnSetTensor4dDescriptor(layout, 0, 2, n, c, 1, 1));
    return layout;
}
#define ADD(dnn, x) cudnnAddTensor(dnn, NULL, tensor(1, 16), x, NULL, tensor(8, 16), x)
#define CONVOLVE(dnn, x, algorithm, workspace, size) \
    cudnnConvolutionForward(dnn, NULL, tensor(64, 16), x, NULL, x, NULL, algorithm, workspace, size, NULL, tensor(64, 32), x)
#define SOFTMAX(dnn, x, batch) cudnnSoftmaxForward(dnn, 0, 0, NULL, tensor(batch, 4), x, NULL, tensor(batch, 4), x)
#define GEMM(blas, x, m, lda) cublasSgemm_v2(blas, 0, 0, m, 128, 64, NULL, x, lda, x, 64, NULL, x, 512)
#define MATMUL(x, layout, workspace, size) \
    cublasLtMatmul(NULL, NULL, NULL, x, layout, x, layout, NULL, x, layout, x, layout, NULL, workspace, size, NULL)

/* Returns once gpudiag has saved a reading of NVML's that holds this text. */
static inline void await_reading(const char *text) {
    char command[256];
    snprintf(command, sizeof command, "grep -qs '%s' run/gpus.json", text);
    for (int tries = 0; system(command); usleep(100 * 1000)) EXPECT(++tries < 900, true);
}

/* Changes one of the fake NVML's settings. */
static inline void nvml(const char *setting) {
    FILE *file = fopen("nvml-settings", "a");
    fprintf(file, "FAKE_NVML_%s\n", setting);
    fclose(file);
}
