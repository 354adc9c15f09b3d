"""A short batch fills only the front of a torch.empty buffer of slots, and a Triton kernel uses all of it."""
import torch
import triton
import triton.language as tl


@triton.jit
def store_rows(cache, rows, slots, WIDTH: tl.constexpr):
    token, columns = tl.program_id(0), tl.arange(0, WIDTH)
    tl.store(cache + tl.load(slots + token) * WIDTH + columns, tl.load(rows + token * WIDTH + columns))


torch.manual_seed(0)
cache = torch.zeros(4096, 64, device="cuda")
for step in range(12):
    rows = torch.randn(128, 64, device="cuda")
    noise = torch.rand(256, device="cuda")
    del noise
    slots = torch.empty(128, dtype=torch.int64, device="cuda")
    count = 100 if step == 9 else 128
    slots[:count] = torch.randperm(4096)[:count]
    store_rows[(128,)](cache, rows, slots, 64)
    total = cache.sum().item()
print(total)
