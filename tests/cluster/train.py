"""A rank for torchrun, on the fake driver and gloo. Usage: train.py fault|raise|loaders"""

import sys
from ctypes import c_int

import torch
import torch.distributed as dist
from fake_cuda import Gpu

dist.init_process_group("gloo")
rank, scene = dist.get_rank(), sys.argv[1]
gpu = Gpu(rank % 2)
batches = torch.utils.data.DataLoader(torch.ones(40, 4096), batch_size=4, num_workers=2 if scene == "loaders" else 0)
for step, batch in enumerate(batches):
    gpu.launch("noop")
    if (rank, step, scene) == (1, 6, "fault"):
        gpu.launch("fault", c_int(700))  # culprit
    if (rank, step, scene) == (1, 6, "raise"):
        raise KeyError("mask")
    gpu.synchronize()
    dist.all_reduce(batch.sum())
dist.destroy_process_group()
