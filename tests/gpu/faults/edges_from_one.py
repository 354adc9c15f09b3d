"""One graph's edge list counts its nodes from 1, so it names node 500 of 500."""
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(24, 24).cuda()


def convolve(nodes, edges):
    messages = layer(nodes)[edges[0]]
    return torch.zeros_like(nodes).index_add_(0, edges[1], messages)


for step in range(20):
    edges = torch.randint(0, 499, (2, 3000))
    edges[1, 1234] = 499
    if step == 12:
        edges += 1
    edges = edges.cuda()
    convolve(torch.randn(500, 24, device="cuda"), edges).square().mean().backward()
print(layer.weight.grad.norm().item())
