"""Decoding goes on past the length of a static cache."""
import torch

cache, position = torch.zeros(2, 4, 48, 16, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
for _ in range(60):
    key = torch.randn(2, 4, 1, 16, device="cuda")
    cache.index_copy_(2, position, key)
    position += 1
print(cache.sum().item())
