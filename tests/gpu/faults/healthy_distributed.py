"""Nothing is wrong here: one rank of DDP over NCCL, with a graph capture and a second thread."""
import threading

import torch
import torch.distributed as dist

torch.manual_seed(0)
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
for _ in range(20):
    model(torch.randn(64, 256, device="cuda")).square().mean().backward()
total = torch.ones(4, device="cuda")
dist.all_reduce(total)

stop, side, other = threading.Event(), torch.cuda.Stream(), torch.zeros(4, device="cuda")
other.add_(1)


def background():
    with torch.cuda.stream(side):
        while not stop.is_set():
            other.add_(1)


thread = threading.Thread(target=background)
thread.start()
for _ in range(10):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        total.add_(1)
    graph.replay()
stop.set()
thread.join()
print("total", total.sum().item())
dist.destroy_process_group()
