/* Prints its arguments and variables, keeps memory from two lines, and then plays a scene:
 *   one    a kernel faults on stream 1, with 5 launches behind it; stream 2 has finished its work
 *   two    the same, while a kernel also runs on stream 2
 *   clean  nothing goes wrong */
#include "../probe/scene.h"

int main(int count, char **words) {
    for (int i = 1; i < count; i++) printf("%s\n", words[i]);
    for (char **variable = environ; *variable; variable++)
        if (strstr(*variable, "planted")) printf("%s\n", strchr(*variable, '=') + 1);
    gpu = open_gpu(0);
    CUfunction hostile = WAITER("\"'><img src=x onerror=document.title=1><script>document.title=1</script>");
    CUstream first = apart(), second = apart();
    CUdeviceptr weights, kept;
    CHECK(cuMemAlloc_v2(&weights, 8 << 20));
    for (int step = 0; step < 6; step++) {
        CHECK(cuMemAlloc_v2(&kept, 1 << 20));
        NOOP(step < 4 ? first : second);
        CHECK(cuCtxSynchronize());
    }
    if (!strcmp(words[1], "clean")) {
        NOOP(first);
        return 0;
    }
    START(hostile, first, &go, 700); /* </pre><script>document.title=1</script> */
    if (!strcmp(words[1], "two")) BUSY(second);
    for (int i = 0; i < 5; i++) NOOP(first);
    return finish();
}
