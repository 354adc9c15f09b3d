"""Boxes carry their image's id in the data set where roi_align wants its place in the batch."""
import torch
from torchvision.ops import roi_align

torch.manual_seed(0)
features = torch.randn(4, 64, 50, 50, device="cuda")
for step in range(8):
    boxes = torch.cat([torch.randint(0, 4, (30, 1)), torch.rand(30, 2) * 20, 25 + torch.rand(30, 2) * 20], 1)
    if step == 5:
        boxes[17, 0] = 9000
    boxes = boxes.cuda()
    total = roi_align(features, boxes, 7).sum().item()
print(total)
