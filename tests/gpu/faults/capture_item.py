"""A value is read back to the host while a CUDA graph is being captured."""
import torch

x = torch.ones(1024, device="cuda")
total = (x * 2).sum()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 2
    scale = y.sum().item()
    z = y / scale
graph.replay()
print(z.sum().item())
