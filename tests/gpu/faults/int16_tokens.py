"""Tokens were written as uint16 and are read as int16, so an id above 32,767 comes back negative."""
import numpy as np
import torch
from torch import nn

random = np.random.default_rng(0)
stored = random.integers(0, 30000, 40 * 1024).astype(np.uint16)
stored[17 * 1024 + 300] = 50256
tokens = stored.view(np.int16)
embedding, head = nn.Embedding(50257, 64).cuda(), nn.Linear(64, 64).cuda()
for chunk in tokens.reshape(40, 8, 128):
    ids = torch.from_numpy(chunk.astype(np.int64)).pin_memory().to("cuda", non_blocking=True)
    hidden = embedding(ids)
    head(hidden).square().mean().backward()
print(head.weight.grad.norm().item())
