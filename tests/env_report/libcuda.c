// The few calls of libcuda that env-report makes. Left alone, it is one H100 with CUDA 13.0.
#include <stdlib.h>
#include <unistd.h>

static int setting(const char *name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cuInit(unsigned flags) {
  while (setting("FAKE_HANG", 0)) pause();
  if (setting("FAKE_CRASH", 0)) abort();
  return setting("FAKE_INIT", 0);
}

int cuDriverGetVersion(int *out) { *out = setting("FAKE_CUDA", 13000); return 0; }
int cuDeviceGetCount(int *out) { *out = 1; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return 0; }

int cuDeviceGetAttribute(int *out, int attribute, int device) {
  int sm = setting("FAKE_SM", 90);
  *out = attribute == 75 ? sm / 10 : sm % 10;
  return 0;
}
