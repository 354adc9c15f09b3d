"""One long sequence makes an attention matrix that no card can hold."""
import torch


def attend(x):
    scores = x @ x.transpose(-1, -2)
    return scores.softmax(-1) @ x


for length in [256, 512, 400_000, 256]:
    print(attend(torch.randn(2, length, 16, device="cuda")).mean().item())
