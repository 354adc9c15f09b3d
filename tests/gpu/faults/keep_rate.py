"""A keep rate that was scaled past 1 goes to torch.bernoulli."""
import torch

torch.manual_seed(0)
for step in range(10):
    rates = torch.rand(512) * 0.9
    if step == 7:
        rates[200] = 1.25
    rates = rates.cuda()
    kept = torch.bernoulli(rates)
print(kept.sum().item())
