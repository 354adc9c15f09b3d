// A stand-in for libcuda, cuBLAS and cuDNN that does the work of `gpudiag check` on the CPU.
// One file plays all three. Device memory is host memory. The variables, after FAKE_CHECK_:
//
//   GPUS=2  CUDA=12040  CAPABILITY=61  USED_MIB=3000  CUDNN=8907  CUDNN_CUDA=12020
//   FAIL=function:status   HANG=function   CRASH=function
//   CORRUPT=function       its output has one wrong value; "fill" is a stuck bit in big buffers
//   ONLY_GPU=1             the faults above happen on that GPU alone
//   AFTER=3                and only from this call of the function on, counted from 0
//   ALGORITHM=2            cuDNN supports no other
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MIB = 1 << 20, FREE_MIB = 8 };
static int current_gpu = -1;

static const char *text(const char *name) {
  char key[64];
  snprintf(key, sizeof key, "FAKE_CHECK_%s", name);
  return getenv(key);
}

static long number(const char *name, long otherwise) {
  return text(name) ? atol(text(name)) : otherwise;
}

// What follows the function's name in the variable, if the fault is due.
static const char *due(const char *fault, const char *function) {
  static long calls;
  const char *value = text(fault);
  size_t length = strlen(function);
  if (!value || strncmp(value, function, length) || (value[length] && value[length] != ':')) return NULL;
  if (number("ONLY_GPU", current_gpu) != current_gpu) return NULL;
  return calls++ >= number("AFTER", 0) ? value + length : NULL;
}

static int enter(const char *function) {
  if (due("HANG", function))
    for (;;) pause();
  if (due("CRASH", function)) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    fprintf(stderr, "cannot go on in %s\033[2J\n", function);
    abort();
  }
  const char *status = due("FAIL", function);
  return status ? atoi(status + 1) : 0;
}

#define ENTER do { int status = enter(__func__); if (status) return status; } while (0)
#define DO(work) { ENTER; work; return 0; }

int cuInit(unsigned flags) { ENTER; return number("GPUS", 1) ? 0 : 100; }
int cuDriverGetVersion(int *out) DO(*out = number("CUDA", 13000))
int cuDeviceGetCount(int *out) DO(*out = number("GPUS", 1))
int cuDeviceGet(int *out, int ordinal) DO(*out = ordinal)
int cuDeviceGetName(char *out, int size, int gpu) DO(snprintf(out, size, "Fake GPU"))
int cuDeviceGetPCIBusId(char *out, int size, int gpu) DO(snprintf(out, size, "0000:%02X:00.0", 0x3b + gpu))
int cuDevicePrimaryCtxRetain(int **out, int gpu) { current_gpu = gpu; DO(*out = &current_gpu) }
int cuCtxSetCurrent(int *context) { ENTER; return context == &current_gpu ? 0 : 201; }
int cuCtxSynchronize(void) DO()
int cuMemAlloc_v2(void **out, size_t size) { ENTER; return size && (*out = calloc(1, size)) ? 0 : 1; }
int cuMemFree_v2(void *address) DO(free(address))

int cuDeviceGetAttribute(int *out, int which, int gpu) {
  enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
  int capability = number("CAPABILITY", 90);
  DO(*out = which == MULTIPROCESSORS ? 5 : which == MAJOR ? capability / 10 : which == MINOR ? capability % 10 : 0)
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = FREE_MIB * MIB;
  DO(*total = (FREE_MIB + number("USED_MIB", 0)) * MIB)
}

static int copy(const char *function, char *to, const char *from, size_t size) {
  int status = enter(function);
  memcpy(to, from, size);
  if (due("CORRUPT", function)) to[size / 2] ^= 1;
  return status;
}
int cuMemcpyHtoD_v2(char *to, const char *from, size_t size) { return copy(__func__, to, from, size); }
int cuMemcpyDtoH_v2(char *to, const char *from, size_t size) { return copy(__func__, to, from, size); }
int cuMemcpyDtoD_v2(char *to, const char *from, size_t size) { return copy(__func__, to, from, size); }

int cuModuleLoadData(char **out, const char *ptx) DO(*out = strdup(ptx))

int cuModuleGetFunction(const char **out, const char *ptx, const char *name) {
  char entry[64];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  return (*out = strstr(ptx, entry)) ? 0 : 500;
}

// The kernels' own source, run as a grid of one thread.
static const struct { unsigned x; } blockIdx = {0}, threadIdx = {0}, blockDim = {1}, gridDim = {1};
#define atomicAdd(at, value) (*(at) += (value))
#define atomicOr(at, value) (*(at) |= (value))
#define __device__
#include "kernels.h"

int cuLaunchKernel(const char *entry, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, u64 **p, void **extra) {
  ENTER;
  if (!(gx && gy && gz && bx && by && bz) || extra) return 1;
  u64 *words = (u64 *)*p[0], count = *p[1];
  if (strncmp(entry, ".entry fill", 11)) {
    if (!due("CORRUPT", "verify")) verify(words, count, *p[2], *p[3], (u64 *)*p[4]);
  } else {
    fill(words, count, *p[2], *p[3]);
    if (count * 8 > MIB && due("CORRUPT", "fill")) words[count - 1] |= 1 << 7;
  }
  return 0;
}

int cublasGetProperty(int which, int *out) DO(*out = which ? 1 : number("CUDA", 13000) / 1000)
int cublasCreate_v2(void **out) DO(*out = &current_gpu)
int cublasSetMathMode(void *handle, int mode) DO()

int cublasSgemm_v2(void *handle, int ta, int tb, int m, int n, int k, const float *alpha, const float *a,
                   int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
  ENTER;
  if (ta || tb || lda < m || ldb < k || ldc < m) return 7;
  for (int j = 0; j < n; j++)
    for (int i = 0; i < m; i++) {
      float sum = 0;
      for (int l = 0; l < k; l++) sum += a[l * lda + i] * b[j * ldb + l];
      c[j * ldc + i] = *alpha * sum + *beta * c[j * ldc + i];
    }
  if (due("CORRUPT", __func__)) c[m * n - 1] += 1;
  return 0;
}

typedef struct { int n, c, h, w; } Shape;
size_t cudnnGetVersion(void) { return number("CUDNN", 91400); }
size_t cudnnGetCudartVersion(void) { return number("CUDNN_CUDA", number("CUDA", 13000)); }
int cudnnCreate(void **out) DO(*out = &current_gpu; printf("a library's log, with no end of line"); fflush(stdout))
int cudnnCreateTensorDescriptor(Shape **out) DO(*out = malloc(sizeof(Shape)))
int cudnnCreateFilterDescriptor(Shape **out) DO(*out = malloc(sizeof(Shape)))
int cudnnCreateConvolutionDescriptor(Shape **out) DO(*out = malloc(sizeof(Shape)))
int cudnnSetTensor4dDescriptor(Shape *s, int format, int type, int n, int c, int h, int w) DO(*s = ((Shape){n, c, h, w}))
int cudnnSetFilter4dDescriptor(Shape *s, int type, int format, int n, int c, int h, int w) DO(*s = ((Shape){n, c, h, w}))

int cudnnSetConvolution2dDescriptor(Shape *padding, int h, int w, int u, int v, int dh, int dw, int mode, int type) {
  *padding = (Shape){0, 0, h, w};
  return u * v * dh * dw == 1 && mode == 1 && !type ? 0 : 2000;
}

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, Shape *x, Shape *w, Shape *conv, Shape *y, int algorithm,
                                            size_t *out) {
  if (number("ALGORITHM", algorithm) != algorithm) return cudnnGetVersion() < 90000 ? 9 : 3000;
  DO(*out = algorithm == 1 ? 0 : 4096)
}

int cudnnConvolutionForward(void *handle, const float *alpha, Shape *x, const float *xs, Shape *f, const float *fs,
                            Shape *padding, int algorithm, void *space, size_t size, const float *beta, Shape *y,
                            float *ys) {
  ENTER;
  if (size < (algorithm == 1 ? 0 : 4096) || x->c != f->c || y->c != f->n) return 2000;
  float *out = ys;
  for (int n = 0; n < y->n; n++) for (int k = 0; k < y->c; k++)
    for (int p = 0; p < y->h; p++) for (int q = 0; q < y->w; q++, out++) {
      float sum = 0;
      for (int c = 0; c < f->c; c++) for (int r = 0; r < f->h; r++) for (int s = 0; s < f->w; s++) {
        int h = p + r - padding->h, w = q + s - padding->w;
        if (h >= 0 && h < x->h && w >= 0 && w < x->w)
          sum += xs[((n * x->c + c) * x->h + h) * x->w + w] * fs[((k * f->c + c) * f->h + r) * f->w + s];
      }
      *out = *alpha * sum + *beta * *out;
    }
  if (due("CORRUPT", __func__)) ys[0] += 1;
  return 0;
}
