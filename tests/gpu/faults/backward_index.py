"""An index is overwritten between the forward pass and the second of two built-in backward passes."""
import torch

torch.manual_seed(0)
scores = torch.randn(512, 100, device="cuda", requires_grad=True)
seed = torch.ones(512, 1, device="cuda")
for step in range(10):
    picks = torch.randint(0, 100, (512, 1), device="cuda")
    policy, value = scores.tanh().gather(1, picks.clone()), scores.exp().gather(1, picks)
    if step == 7:
        picks.data[3] = 100
    policy.backward(seed)
    value.backward(seed)
print(scores.grad.sum().item())
