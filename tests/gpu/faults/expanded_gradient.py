"""The gradient of a sum is one number with a stride of 0, and a Triton backward kernel takes it for contiguous."""
import torch
import triton
import triton.language as tl


@triton.jit
def times_two(out, values, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(values + places))


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        out = torch.empty_like(values)
        times_two[(values.numel() // 1024,)](out, values, 1024)
        return out

    @staticmethod
    def backward(ctx, gradient):
        out = torch.empty(gradient.shape, device="cuda")
        times_two[(gradient.numel() // 1024,)](out, gradient, 1024)
        return out


values = torch.ones(1 << 26, device="cuda", requires_grad=True)
Double.apply(values).sum().backward()
print(values.grad.sum().item())
