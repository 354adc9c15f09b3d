"""A prefetching thread scatters by a class number that is one too large, on its own stream."""
import queue
import threading

import torch

ready = queue.Queue(2)


def prefetch():
    with torch.cuda.stream(torch.cuda.Stream()):
        for step in range(40):
            labels = torch.full((256, 1), 10 if step == 25 else step % 10, device="cuda")
            hot = torch.zeros(256, 10, device="cuda").scatter_(1, labels, 1.0)
            ready.put((hot, torch.cuda.current_stream().record_event()))


threading.Thread(target=prefetch, daemon=True).start()
weights = torch.randn(10, 2048, device="cuda")
for _ in range(40):
    hot, event = ready.get(timeout=5)
    event.wait()
    print((hot @ weights).relu().sum().item())
