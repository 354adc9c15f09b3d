"""A duration predictor gives one phoneme a negative number of frames."""
import torch

torch.manual_seed(0)
for step in range(15):
    durations = torch.randint(1, 9, (60,))
    if step == 10:
        durations[33] = -2
    total = int(durations.sum())
    durations = durations.cuda()
    frames = torch.randn(60, 16, device="cuda").repeat_interleave(durations, 0, output_size=total)
print(frames.sum().item())
