"""An unknown category is coded as -1, and one_hot takes no negative class."""
import torch
import torch.nn.functional as F

torch.manual_seed(0)
counts = torch.zeros(12, device="cuda")
for step in range(15):
    codes = torch.randint(0, 12, (200,))
    if step == 9:
        codes[[40, 41, 150]] = -1
    codes = codes.cuda()
    counts += F.one_hot(codes, 12).sum(0)
print(counts.sum().item())
