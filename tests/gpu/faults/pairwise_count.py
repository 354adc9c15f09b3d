"""The L1 distances of 50,000 points need more blocks than a grid can have."""
import torch

for count in (1000, 4000, 50000):
    points = torch.randn(count, 4, device="cuda")
    nearest = torch.cdist(points, points, p=1).min().item()
print(nearest)
