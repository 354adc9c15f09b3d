"""Prints, for transformers of three sizes, the median ms that the host takes to submit a step and that the whole step takes.

All three make the same calls. The first is bound by the host and the last by the GPU, so a cost that the last does not show
is the host's.
"""

import statistics
import time

import torch
from torch import nn

WARM_UP, STEPS = 3, 15


def measure(width: int, batch_size: int) -> str:
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 12).cuda(), torch.randn(batch_size, 512, width, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    submitted, finished = [], []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        submitted.append(time.perf_counter() - start)
        loss.item()
        finished.append(time.perf_counter() - start)
    host, whole = (1e3 * statistics.median(times[WARM_UP:]) for times in (submitted, finished))
    return f"{width}x{batch_size}: host {host:6.1f}, step {whole:6.1f}"


print(" | ".join(measure(*size) for size in [(128, 1), (1024, 32), (1024, 64)]))
