"""A Triton kernel's table of tensors' addresses is built once, and one tensor is later replaced."""
import torch
import triton
import triton.language as tl


@triton.jit
def decay(addresses, WIDTH: tl.constexpr):
    place = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, WIDTH)
    tl.store(place, 0.9 * tl.load(place))


weights = [torch.ones(1 << 23, device="cuda") for _ in range(6)]
addresses = torch.tensor([weight.data_ptr() for weight in weights]).cuda()
for step in range(8):
    if step == 5:
        weights[3] = weights[3].clone()
        torch.cuda.empty_cache()
    decay[(6,)](addresses, 128)
    total = weights[0].sum().item()
print(total)
