"""The weights and gradients fit into a 3 GiB share, but Adam's two moments do not."""
import torch
from torch import nn

torch.cuda.set_per_process_memory_fraction((3 << 30) / torch.cuda.mem_get_info()[1])
model = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(16)])
optimizer = torch.optim.Adam(model.parameters())
model(torch.ones(8, 4096, device="cuda")).sum().backward()
optimizer.step()
