"""A prompt has more image placeholders than the vision tower gave features."""
import torch
from torch import nn

torch.manual_seed(0)
PLACEHOLDER = 999
embedding, projector = nn.Embedding(1000, 32).cuda(), nn.Linear(48, 32).cuda()
for step in range(20):
    ids = torch.randint(0, PLACEHOLDER, (1, 200))
    ids[0, 10 : 10 + (72 if step == 13 else 64)] = PLACEHOLDER
    ids = ids.cuda()
    text, features = embedding(ids), projector(torch.randn(64, 48, device="cuda"))
    slots = (ids == PLACEHOLDER).unsqueeze(-1).expand_as(text)
    merged = text.masked_scatter(slots, features)
    merged.square().mean().backward()
print(projector.weight.grad.norm().item())
