"""A softmax written without its maximum overflows, and the NaN reaches a Categorical."""
import torch

torch.manual_seed(0)
for step in range(8):
    logits = torch.randn(16, 10, device="cuda") * (60 if step == 5 else 1)
    weights = logits.exp()
    policy = torch.distributions.Categorical(weights / weights.sum(-1, keepdim=True), validate_args=False)
    action = policy.sample()
print(action.sum().item())
