"""Describes tensors. It launches no kernel and allocates nothing on the GPU, so addresses stay as they were."""

from __future__ import annotations

import math
from typing import Any

import torch

LARGEST_READ = 64 << 20
INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def span(tensor: Any) -> int:
    """Elements from its first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0


def on_host(tensor: Any) -> Any:
    """A copy with the same strides, made by one plain transfer."""
    flat = tensor.detach().as_strided((span(tensor),), (1,), tensor.storage_offset())
    return flat.to("cpu", copy=True).as_strided(tensor.shape, tensor.stride())


def describe(tensor: Any) -> dict[str, Any]:
    storage = tensor.untyped_storage()
    return {
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "element": tensor.element_size(),
        "address": tensor.data_ptr(),
        "storage": {"address": storage.data_ptr(), "bytes": storage.nbytes()},
    }


def extremes(tensor: Any, ignored: int | None) -> dict[str, Any]:
    """Its lowest and highest elements. A NaN counts as both."""
    if not 0 < max(span(tensor), tensor.numel()) * tensor.element_size() <= LARGEST_READ:
        return {}
    values = on_host(tensor).reshape(-1)
    places = torch.arange(len(values), device="cpu")
    if ignored is not None:
        places = places[values != ignored]
        values = values[places]
    if not len(values):
        return {}
    return {name: _element(tensor, int(places[at]), values[at].item()) for name, at in (("low", values.argmin()), ("high", values.argmax()))}


def _element(tensor: Any, place: int, value: float) -> dict[str, Any]:
    index: list[int] = []
    for size in reversed(tensor.shape):
        place, at = divmod(place, size)
        index.insert(0, at)
    offset = sum(at * stride for at, stride in zip(index, tensor.stride()))
    text = str(value) if isinstance(value, int) or not math.isfinite(value) else f"{value:.7g}"
    return {"value": text, "index": index, "address": tensor.data_ptr() + offset * tensor.element_size()}
