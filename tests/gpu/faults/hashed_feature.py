"""One feature's hash is not reduced to the size of its EmbeddingBag."""
import torch
from torch import nn

torch.manual_seed(0)
table = nn.EmbeddingBag(10000, 16, mode="sum").cuda()
offsets = torch.arange(0, 1024, 4).cuda()
for step in range(12):
    ids = torch.randint(0, 10000, (1024,))
    if step == 8:
        ids[613] = 2654435761
    ids = ids.cuda()
    table(ids, offsets).sum().backward()
print(table.weight.grad.norm().item())
