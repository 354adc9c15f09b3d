"""The lengths of segments add up to more than the rows that there are."""
import torch

torch.manual_seed(0)
for step in range(8):
    lengths = torch.full((100,), 10)
    if step == 5:
        lengths[60] = 900_000_000
    lengths = lengths.cuda()
    sums = torch.segment_reduce(torch.randn(1000, 4, device="cuda"), "sum", lengths=lengths, unsafe=True)
    total = sums.sum().item()
print(total)
