"""Nodes are filtered but the edges keep their old numbers, and go into a graph convolution."""
import torch
from torch_geometric.nn import SAGEConv

torch.manual_seed(0)
layer = SAGEConv(16, 16).cuda()
for step in range(8):
    edges = torch.randint(0, 400, (2, 2000)).cuda()
    nodes = torch.randn(350 if step == 5 else 400, 16, device="cuda")
    layer(nodes, edges).sum().backward()
print(layer.lin_l.weight.grad.norm().item())
