"""A point outside the scene falls into a voxel past the grid, in an accumulating index_put_."""
import torch

torch.manual_seed(0)
grid = torch.zeros(32, 32, 32, device="cuda")
for step in range(10):
    cells = torch.randint(0, 32, (3, 5000))
    if step == 6:
        cells[2, 4000] = 45
    cells = cells.cuda()
    grid.index_put_(tuple(cells), torch.ones(5000, device="cuda"), accumulate=True)
print(grid.sum().item())
