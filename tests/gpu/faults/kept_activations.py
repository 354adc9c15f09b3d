"""Each step's output is kept for a report at the end, until the card is full."""
import torch

weight = torch.randn(16384, device="cuda")
history = []
for step in range(1000):
    batch = torch.randn(16384, 16384, device="cuda")
    output = batch * weight
    history.append(output)
    print(step, output[0, 0].item())
