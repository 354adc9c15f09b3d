"""A Triton kernel is given a tensor's element count where its row stride belongs."""
import torch
import triton
import triton.language as tl


@triton.jit
def row_sums(out, values, stride, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out + row, tl.sum(tl.load(values + row * stride + tl.arange(0, WIDTH))))


values, out = torch.ones(1024, 512, device="cuda"), torch.empty(1024, device="cuda")
row_sums[(1024,)](out, values, values.numel(), 512)
print(out.sum().item())
