"""A box whose centre lies on the image's right edge falls into cell 20 of a grid of 20."""
import torch
from torch import nn

torch.manual_seed(0)
head = nn.Conv2d(8, 5, 1).cuda()
for step in range(20):
    centres = torch.rand(40, 2) * 0.99
    if step == 15:
        centres[27, 0] = 1.0
    centres = centres.cuda()
    images = torch.randint(0, 4, (40,), device="cuda")
    column, row = (centres * 20).long().T
    predicted = head(torch.randn(4, 8, 20, 20, device="cuda"))
    matched = predicted[images, :, row, column]
    matched.square().mean().backward()
print(head.weight.grad.norm().item())
