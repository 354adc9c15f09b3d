"""Logits go to a loss that wants probabilities, once the weights have grown."""
import torch
import torch.nn.functional as F

torch.manual_seed(0)
features, labels = torch.rand(4096, 16, device="cuda"), torch.ones(4096, device="cuda")
weights = torch.full((16,), 0.01, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weights], lr=0.002)
for _ in range(200):
    loss = F.binary_cross_entropy(features @ weights, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
