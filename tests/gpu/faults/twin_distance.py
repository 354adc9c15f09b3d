"""Two twins coincide, the gradient of their distance is NaN, and the optimizer carries it into the weights."""
import torch
import torch.nn.functional as F

torch.manual_seed(0)
encoder = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 16)).cuda()
optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)
for step in range(40):
    left, right = torch.randn(2, 128, 32, device="cuda")
    if step == 17:
        right[5] = left[5]
    distance = (encoder(left) - encoder(right)).square().sum(1).sqrt()
    same = torch.sigmoid(1 - distance)
    loss = F.binary_cross_entropy(same, torch.zeros_like(same))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
