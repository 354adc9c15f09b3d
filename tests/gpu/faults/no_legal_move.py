"""One position has no legal move, so its row of probabilities is all zero when it is sampled."""
import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 12)).cuda()
total = 0
for step in range(25):
    legal = torch.ones(32, 12)
    if step == 14:
        legal[9] = 0
    weights = policy(torch.randn(32, 16, device="cuda")).softmax(-1) * legal.cuda()
    moves = torch.multinomial(weights, 1)
    total += moves.sum().item()
print(total)
