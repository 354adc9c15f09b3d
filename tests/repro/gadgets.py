"""Ops that fail on the CPU as others do on a GPU: with a library's refusal, or with a kernel's fault on the fake driver."""
import ctypes
import functools
import sys
from typing import List, Optional  # noqa: UP035

import torch
from fake_cuda import Gpu

REFUSAL = "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input."
gpu = functools.cache(Gpu)


def device_assert(holds, condition=None):
    if condition and not holds:
        print(f"gadgets.cu:9: fault: block: [0,0,0], thread: [0,0,0] Assertion `{condition}` failed.", file=sys.stderr)
    gpu().make_current()
    gpu().launch("fault", ctypes.c_int(0 if holds else 710))
    gpu().synchronize()


@torch.library.custom_op("gadgets::recur", mutates_args=())
def recur(input: torch.Tensor, weight: List[torch.Tensor], flat: torch.Tensor, cx: Optional[torch.Tensor], *, mode: str) -> torch.Tensor:  # noqa
    assert all(part.untyped_storage().data_ptr() == flat.data_ptr() for part in weight)
    assert input.stride(0) == 1 and mode == 'a"\n\\é'
    if len(input) > 50_000 and torch.backends.cudnn.benchmark:
        raise RuntimeError(REFUSAL)
    return input.clone()


@torch.library.custom_op("gadgets::lookup", mutates_args=())
def lookup(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    device_assert(rows.max() < len(table))
    return table[rows]


@torch.library.custom_op("gadgets::merge", mutates_args=())
def merge(keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    device_assert(not (keys[1:-1].diff() < 0).any())
    return values.clone()


@torch.library.custom_op("gadgets::total", mutates_args=())
def total(values: torch.Tensor) -> torch.Tensor:
    device_assert(values.std() > 0.01 or values.mean() < 0.9)
    return values.sum()


@torch.library.custom_op("gadgets::pick", mutates_args=())
def pick(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return table.clone()


pick.register_autograd(lambda ctx, grad: (lookup(grad, ctx.rows).sum(0).expand_as(grad), None),
                       setup_context=lambda ctx, inputs, output: setattr(ctx, "rows", inputs[1]))


@torch.library.custom_op("gadgets::loss", mutates_args=())
def loss(chance: torch.Tensor) -> torch.Tensor:
    device_assert(((chance >= 0) & (chance <= 1)).all(), "p >= zero && p <= one")
    return -chance.log().mean()


@torch.library.custom_op("gadgets::bags", mutates_args=())
def bags(values: torch.Tensor, offsets: torch.Tensor, scale: float) -> torch.Tensor:
    device_assert((offsets.diff() >= 0).all(), "end >= begin")
    return values * scale


@torch.library.custom_op("gadgets::sample", mutates_args=())
def sample(chances: torch.Tensor) -> torch.Tensor:
    device_assert((chances >= 0).all(), "probability tensor contains either `inf`, `nan` or element < 0")
    return chances.argmax()
