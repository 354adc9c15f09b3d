"""Some masks mark their borders as 255, and the loss was never told to ignore that."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 21, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(30):
    masks = torch.randint(0, 21, (4, 64, 64), dtype=torch.uint8)
    if step == 11:
        masks[2, 20:24] = 255
    images = torch.randn(4, 3, 64, 64).cuda()
    masks = masks.cuda()
    loss = F.cross_entropy(model(images), masks.long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
