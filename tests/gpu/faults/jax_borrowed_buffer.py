"""JAX borrows a buffer through DLPack, and its owner frees it."""
import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import cupy
import jax
import jax.numpy as jnp

size = 1 << 24
address = cupy.cuda.runtime.malloc(4 * size)
memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 4 * size, None), 0)
features = jnp.from_dlpack(cupy.ndarray(size, cupy.float32, memory))
normalise = jax.jit(lambda x: jnp.tanh(x) * 2)
for step in range(6):
    if step == 4:
        cupy.cuda.runtime.free(address)
    scaled = normalise(features)
    print(step, float(scaled[0]))
