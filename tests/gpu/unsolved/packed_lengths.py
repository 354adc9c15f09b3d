"""The boundaries of packed sequences are counted in bytes, so flash attention reads far past its keys."""
import torch

torch.manual_seed(0)
tokens = torch.randn(4096, 8, 64, device="cuda", dtype=torch.float16)
for step in range(6):
    starts = torch.arange(0, 4097, 128, dtype=torch.int32)
    if step == 4:
        starts *= 1024
    starts = starts.cuda()
    out = torch.ops.aten._flash_attention_forward(tokens, tokens, tokens, starts, starts, 128, 128, 0.0, False, False)[0]
    total = out.float().sum().item()
print(total)
