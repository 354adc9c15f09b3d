"""Keeps the extent and age of each tensor's memory, which the caching allocator hides from the probe."""

from __future__ import annotations

import time
from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from . import ops

FRAMES_KEPT = 12


def now() -> int:
    """Microseconds on the probe's clock."""
    return time.monotonic_ns() // 1000


class Storages:
    def __init__(self, device: str) -> None:
        self.device = device
        self.known: dict[int, tuple[Any, dict[str, Any]]] = {}

    def note(self, result: Any, started: int) -> None:
        """Takes what an op returned, and when the op began."""
        for tensor in result if isinstance(result, (tuple, list)) else (result,):
            if not ops.is_plain(tensor, self.device):
                continue
            storage = tensor.untyped_storage()
            address, size = storage.data_ptr(), storage.nbytes()
            known = self.known.get(address)
            if known is None or known[0].expired() or known[1]["bytes"] != size:
                outside = (frame for frame in ops.frames() if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", __package__))
                stack = [{"file": f.f_code.co_filename, "line": f.f_lineno} for f, _ in zip(outside, range(FRAMES_KEPT))]
                self.known[address] = StorageWeakRef(storage), {"address": address, "bytes": size, "born": started, "stack": stack}

    def all(self) -> list[dict[str, Any]]:
        return [{**storage, "freed": reference.expired()} for reference, storage in list(self.known.values())]
