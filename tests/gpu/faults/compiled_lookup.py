"""A bucket number past the end of its table, inside code that torch.compile made."""
import torch


@torch.compile
def bias_for(table, distance):
    return table[distance // 4].tanh().sum(-1)


table = torch.randn(64, 32, device="cuda")
total = torch.zeros(512, device="cuda")
for step in range(30):
    distance = torch.arange(512, device="cuda") % (200 + 5 * step)
    total += bias_for(table, distance)
print(total.sum().item())
