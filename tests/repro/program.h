/* Comes before each test's C text. IMAGE is the path of the built kernels.c. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "testing.h"

#define FAR (1L << 33)

static Gpu gpu;
static CUmodule module;

/* The image, after `room` free bytes. */
static char *read_image(size_t room, size_t *size) {
    char *image = calloc(1, 1 << 20);
    *size = fread(image + room, 1, (1 << 20) - room, fopen(IMAGE, "rb"));
    return image;
}

/* Like most programs that compile at run time, it does not keep the image. */
static CUfunction kernel(const char *name) {
    CUfunction function;
    size_t size;
    if (!module) {
        char *image = read_image(0, &size);
        CHECK(cuModuleLoadData(&module, image));
        explicit_bzero(image, size);
    }
    CHECK(cuModuleGetFunction(&function, module, name));
    return function;
}

static CUdeviceptr upload(const void *contents, size_t bytes) {
    CUdeviceptr address;
    CHECK(cuMemAlloc_v2(&address, bytes));
    if (contents) CHECK(cuMemcpyHtoD_v2(address, contents, bytes));
    return address;
}

static void program(void);

int main(void) {
    gpu = open_gpu(0);
    program();
    return cuCtxSynchronize() ? 3 : 0;
}
