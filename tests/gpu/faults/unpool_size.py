"""An odd-sized image is pooled and then unpooled with no output_size, so its indices outgrow the output."""
import torch
import torch.nn.functional as F

torch.manual_seed(0)
for side in (32, 32, 48, 33, 32):
    pooled, places = F.max_pool2d(torch.randn(2, 4, side, side, device="cuda"), 2, return_indices=True)
    restored = F.max_unpool2d(pooled, places, 2)
print(restored.sum().item())
