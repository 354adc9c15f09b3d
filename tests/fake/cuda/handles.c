/* Handles. The one closed last is the next one opened, so a handle is never an identity. */
#include "internal.h"

typedef struct Handle {
    Kind kind;
    void *object;
    const void *owner;
    struct Handle *next_free;
} Handle;

static Handle handles[1 << 18], *unused = handles, *closed[KINDS];

void *open_handle(Kind kind, void *object, const void *owner) {
    Handle *handle = closed[kind];
    if (handle) closed[kind] = handle->next_free;
    else if (unused < handles + sizeof handles / sizeof *handles) handle = unused++;
    else misuse("ran out of handles: something leaks them");
    *handle = (Handle){kind, object, owner, NULL};
    return handle;
}

void *object_of(Kind kind, const void *pointer) {
    static const char *const complaints[KINDS] = {
        [CONTEXT] = "used a destroyed context",  [STREAM] = "used a destroyed stream",
        [EVENT] = "used a destroyed event",      [MODULE] = "used an unloaded module",
        [FUNCTION] = "used an unloaded function", [LIBRARY] = "used an unloaded library",
        [LIBRARY_KERNEL] = "used an unloaded kernel", [GRAPH] = "used a destroyed graph",
        [GRAPH_EXEC] = "used a destroyed executable graph",
    };
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)handles;
    if (offset >= (unused - handles) * sizeof(Handle) || offset % sizeof(Handle)) return NULL;
    const Handle *handle = pointer;
    if (handle->kind != kind) return NULL;
    if (!handle->object) misuse(complaints[kind]);
    return handle->object;
}

void close_handle(void *pointer) {
    Handle *handle = pointer;
    *handle = (Handle){handle->kind, NULL, NULL, closed[handle->kind]};
    closed[handle->kind] = handle;
}

void close_handles_of(const void *owner) {
    for (Handle *handle = handles; handle < unused; handle++) {
        if (handle->owner != owner) continue;
        if (handle->kind == MODULE) close_handles_of(handle->object);
        close_handle(handle);
    }
}

/* A primary context keeps its handle through a reset. */
void rebind_handle(void *handle, void *object) { ((Handle *)handle)->object = object; }
