"""Ops that fail on the CPU as others do on a GPU: with a library's refusal, or with a kernel's fault on the fake driver."""
import ctypes
import functools
from typing import List, Optional  # noqa: UP035

import torch
from fake_cuda import Gpu

REFUSAL = "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input."
gpu = functools.cache(Gpu)


def device_assert(holds):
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
