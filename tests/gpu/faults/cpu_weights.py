"""A plain attribute stays on the CPU when its module moves, and a raw kernel is given its address."""
import cupy as cp
import torch

weigh = cp.RawKernel(r"""
extern "C" __global__ void weigh(float* values, const float* weights) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] *= weights[i];
}""", "weigh")


class Weigh(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.rand(1024)

    def forward(self, values):
        weigh((4,), (256,), (values.data_ptr(), self.weights.data_ptr()))
        return values


print(Weigh().cuda()(torch.ones(1024, device="cuda")).sum().item())
