"""A Triton RMS norm with no eps meets an all-zero row."""
import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def rms_norm(x, y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    tl.store(y + at, row / tl.sqrt(tl.sum(row * row) / WIDTH))


torch.manual_seed(0)
table, head = torch.nn.Embedding(500, 64, padding_idx=0).cuda(), torch.nn.Linear(64, 1).cuda()
with torch.no_grad():
    for step in range(60):
        rows = table(torch.randint(1 if step < 21 else 0, 500, (256,)).cuda())
        normed = torch.empty_like(rows)
        rms_norm[(256,)](rows, normed, WIDTH=64)
        chance = head(normed).sigmoid()
        loss = F.binary_cross_entropy(chance, torch.ones_like(chance))
        print(step, loss.item())
