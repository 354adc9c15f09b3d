"""The faulty program of `gpudiag demo`: one token lies past the end of the vocabulary."""

from demo_gpu import Gpu

VOCABULARY = 5000

gpu = Gpu()
table, hidden = gpu.allocate(VOCABULARY * 64), gpu.allocate(64)
tokens = [(step * 131) % VOCABULARY for step in range(60)]
tokens[37] = 5003


def forward(token: int) -> None:
    gpu.launch("lookup", hidden, table, token, VOCABULARY)
    for _ in range(12):
        gpu.launch("layer", hidden)


for step, token in enumerate(tokens):
    forward(token)
    if step % 20 == 19:
        print(f"step {step} loss {gpu.read(hidden):.4f}")
