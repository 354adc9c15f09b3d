"""One mask was not divided by 255 before it became the target of binary cross entropy."""
import torch
from torch import nn

torch.manual_seed(0)
model, criterion = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.Sigmoid()).cuda(), nn.BCELoss()
for step in range(12):
    masks = (torch.rand(4, 1, 32, 32) > 0.5).float()
    if step == 8:
        masks[1] *= 255
    masks = masks.cuda()
    loss = criterion(model(torch.randn(4, 1, 32, 32, device="cuda")), masks)
    loss.backward()
print(loss.item())
