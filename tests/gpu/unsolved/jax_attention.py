"""One long sequence makes a JAX attention matrix that its pool cannot hold."""
import jax
import jax.numpy as jnp


def attend(x):
    scores = x @ x.T
    return jax.nn.softmax(scores) @ x


for length in (512, 512, 60000):
    out = attend(jnp.ones((length, 64)))
    print(float(out.sum()))
