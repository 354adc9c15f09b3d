"""A step that torch.compile replays as a CUDA graph meets a category that its table lacks."""
import torch
from torch import nn

torch.manual_seed(0)
table, head = nn.Embedding(300, 32).cuda(), nn.Linear(32, 1).cuda()


@torch.compile(mode="reduce-overhead")
def score(categories):
    return head(table(categories).relu()).sum()


total = 0
with torch.no_grad():
    for step in range(20):
        categories = torch.randint(0, 300, (256,))
        if step == 12:
            categories[77] = 412
        categories = categories.cuda()
        total += score(categories).item()
print(total)
