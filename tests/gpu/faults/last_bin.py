"""A sample above a cumulative sum that falls short of 1 is placed past the last bin."""
import torch

torch.manual_seed(0)
for step in range(10):
    weights = torch.rand(128, 64, device="cuda")
    cumulative = (weights / weights.sum(1, keepdim=True)).cumsum(1)
    samples = torch.rand(128, 16, device="cuda") * 0.99
    if step == 6:
        samples[50, 3] = 1.001
    bins = torch.searchsorted(cumulative, samples)
    picked = cumulative.gather(1, bins)
print(picked.sum().item())
