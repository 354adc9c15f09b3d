"""Cuts the sizes in a failing script, and finds the one at which it begins to fail.

    python limit.py SCRIPT RESULT SECONDS SIZE...

The script takes each SIZE from a variable `size_SIZE`. RESULT gets the best answer so far, as JSON. Tries run in a forked
child, which is replaced when a fault has killed its context, so PyTorch is imported only once.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

SMALL_SIZES = (2, 16, 128, 1024)
PASSED = ""

Sizes = dict[int, int]


def serve(source: str, pipe: Any) -> None:
    while True:
        sizes, ending, is_alive = pipe.recv(), PASSED, True
        try:
            exec(source, {f"size_{size}": value for size, value in sizes.items()})
        except Exception as error:
            ending = re.sub(r"\d+", "0", f"{type(error).__name__}: {error}".splitlines()[0])
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except Exception:
            is_alive = False
        pipe.send((ending, is_alive))
        if not is_alive:
            os._exit(0)


class Script:
    def __init__(self, source: str, deadline: float) -> None:
        self.source, self.deadline = source, deadline
        self.pipe: Any = None

    def ending(self, sizes: Sizes) -> str:
        """The first line of its error, without the numbers."""
        if self.pipe is None:
            self.pipe, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("fork").Process(target=serve, args=(self.source, theirs), daemon=True).start()
            theirs.close()
        self.pipe.send(sizes)
        if not self.pipe.poll(max(self.deadline - time.monotonic(), 0)):
            raise TimeoutError("the search ran out of time")
        try:
            ending, is_alive = self.pipe.recv()
        except EOFError:
            ending, is_alive = "the process died", False
        self.pipe = self.pipe if is_alive else None
        print(sizes, ending or "passed", flush=True)
        return str(ending)


def search(sizes: Sizes, fails: Callable[[Sizes], bool | None], save: Callable[[Sizes, int | None], None]) -> None:
    """`fails` gives None for any other error. `save` gets sizes that fail, and the one that passes if it is one less."""
    needed = []
    for size in sorted(sizes):
        answers = ((small, fails({**sizes, size: small})) for small in (*SMALL_SIZES, size // 2) if small < size)
        small, failed = next((answer for answer in answers if answer[1] is not None), (size, None))
        if failed:
            sizes[size] = small
            save(sizes, None)
        elif failed is not None:
            needed.append((size, small))
    if not needed:
        return
    size, good = needed[-1]
    if fails({**sizes, size: good}) is not False:
        return
    # Most limits are the end of an integer type.
    power = 1 << (size - 1).bit_length() - 1
    guesses = [power + 1, power, power - 1]
    while sizes[size] - good > 1:
        guesses = [guess for guess in guesses if good < guess < sizes[size]]
        middle = guesses.pop() if guesses else (good + sizes[size]) // 2
        failed = fails({**sizes, size: middle})
        if failed is None:
            return
        good, sizes[size] = (good, middle) if failed else (middle, sizes[size])
        save(sizes, None)
    save(sizes, size)


def main() -> None:
    path, result, seconds, *words = sys.argv[1:]
    with open(path, encoding="utf-8") as file:
        script = Script(file.read(), time.monotonic() + float(seconds))
    original = {int(word): int(word) for word in words}
    wanted = script.ending(original)
    if wanted == PASSED:
        sys.exit("the script passed")

    def save(sizes: Sizes, limit: int | None) -> None:
        with open(result, "w", encoding="utf-8") as file:
            json.dump({"sizes": sizes, "limit": limit}, file)

    search(original, lambda sizes: {wanted: True, PASSED: False}.get(script.ending(sizes)), save)


if __name__ == "__main__":
    main()
