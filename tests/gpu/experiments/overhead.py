"""Times ways of watching a transformer, in processes that take turns, so that the host's drift hits them all alike.

Usage: overhead.py SECONDS PREFIX...    such as: overhead.py 30 '' 'gpudiag run --' 'env CUDA_LAUNCH_BLOCKING=1'

For each prefix and size it prints the median ms that the host takes to submit a step, and that the whole step takes. Each
process needs 14 GB of the GPU. The sizes are those of launch-bound and transformer in workloads/train.py.
"""

import json
import random
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

SIZES = {"launch-bound": (128, 1), "transformer": (1024, 32)}
STEPS_A_TURN = 3


def trainer(width: int, batch_size: int) -> Callable[[], tuple[float, float]]:
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 12).cuda(), torch.randn(batch_size, 512, width, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> tuple[float, float]:
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        submitted = time.perf_counter()
        loss.item()
        return 1e3 * (submitted - start), 1e3 * (time.perf_counter() - start)

    return step


def work() -> None:
    steps = {name: trainer(*size) for name, size in SIZES.items()}
    for line in sys.stdin:
        # The first step of a turn finds the caches cold.
        print(json.dumps([steps[line.strip()]() for _ in range(STEPS_A_TURN)][1:]), flush=True)


def turn(worker: subprocess.Popen[str], size: str) -> list[list[float]]:
    assert worker.stdout
    print(size, file=worker.stdin, flush=True)
    steps: list[list[float]] = json.loads(worker.stdout.readline())
    return steps


def compare(seconds: float, prefixes: list[str]) -> None:
    commands = [[*shlex.split(prefix), sys.executable, __file__] for prefix in prefixes]
    workers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for command in commands]
    times: dict[tuple[str, int], list[list[float]]] = {(size, index): [] for size in SIZES for index in range(len(workers))}
    for size, index in times:
        turn(workers[index], size)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for size, index in random.sample(list(times), len(times)):
            times[size, index] += turn(workers[index], size)
    for (size, index), steps in times.items():
        host, whole = map(statistics.median, zip(*steps, strict=True))
        print(f"{size:14}host {host:6.1f}  step {whole:6.1f}  of {len(steps)}  {prefixes[index] or 'plain'}")
    for worker in workers:
        worker.communicate()


if sys.argv[1:]:
    compare(float(sys.argv[1]), sys.argv[2:])
else:
    work()
