"""CuPy fills a tensor of indices on a stream of its own, and PyTorch uses it without waiting."""
import cupy as cp
import torch

choose = cp.RawKernel(r"""
extern "C" __global__ void choose(long long* ids) {
  for (long long start = clock64(); clock64() - start < 200000000;) {}
  ids[threadIdx.x] = threadIdx.x;
}""", "choose")
choose.compile()
table, side = torch.randn(256, 8, device="cuda"), cp.cuda.Stream(non_blocking=True)
for step in range(4):
    ids = torch.full((256,), 1 << 20, device="cuda")
    torch.cuda.synchronize()
    choose((1,), (256,), (ids.data_ptr(),), stream=side)
    if step < 3:
        side.synchronize()
    total = table.index_select(0, ids).sum().item()
print(total)
