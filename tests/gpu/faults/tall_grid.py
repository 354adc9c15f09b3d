"""A Triton kernel has one program for each token along its grid's second axis, which ends at 65,535."""
import torch
import triton
import triton.language as tl


@triton.jit
def double(values, WIDTH: tl.constexpr):
    place = values + tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    tl.store(place, 2 * tl.load(place))


for tokens in (1024, 32768, 70000):
    values = torch.ones(tokens, 32, device="cuda")
    double[(1, tokens)](values, 32)
print(values.sum().item())
