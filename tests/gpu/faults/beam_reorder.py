"""Beam indices are taken from the flat scores without dividing by the vocabulary's size."""
import torch

torch.manual_seed(0)
BEAMS, VOCABULARY = 4, 500
cache = torch.randn(BEAMS, 8, 32, device="cuda")
for step in range(12):
    scores = torch.randn(BEAMS, VOCABULARY, device="cuda")
    best = scores.flatten().topk(BEAMS).indices
    beams = best if step == 7 else best // VOCABULARY
    cache = cache.index_select(0, beams)
print(cache.sum().item())
