"""Many small tensors, and then activations that take nine tenths of the card."""
import torch

small = [torch.ones(1000, device="cuda") for _ in range(3000)]
total = torch.cuda.mem_get_info()[1]
for step in range(3):
    activations = [torch.ones(total // 40 + step * 4096, dtype=torch.uint8, device="cuda") for _ in range(36)]
    print("sum", int(activations[-1][:7].sum()))
    del activations
