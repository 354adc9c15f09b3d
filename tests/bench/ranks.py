"""Times `gpudiag report` on simulated jobs of up to 1,024 ranks, and takes its peak memory.

Each rank is a copy of the real recording in reports/demo, with 64 KiB of training output. One has the recording's fault, and
the others lose their peer.

Usage: python tests/bench/ranks.py GPUDIAG
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDING = Path(__file__).resolve().parents[2] / "reports" / "demo"
SIZES = [128, 256, 512, 1024]
FAULTY = 77
MOST_SECONDS, MOST_MIB = 10, 1024
# How much more a rank may cost in the largest job than in the smallest.
MOST_GROWTH = 1.5
ROUNDS = 3
TRAINING = "".join(f"epoch 3 step {step} loss {1 / (step + 1):.6f} lr 0.000300 tokens/s 41213\n" for step in range(1100))
ECHO = "[rank{}]: torch.distributed.DistBackendError: NCCL error: remote process exited\nncclRemoteError: A call failed\n"


def simulate(folder: Path, size: int) -> None:
    manifest, process = (json.loads((RECORDING / name).read_text()) for name in ("run.json", "process-0.json"))
    for rank in range(size):
        variables = {"RANK": str(rank), "WORLD_SIZE": str(size), "SLURM_JOB_ID": "1"}
        own = {**process, "rank": rank, "variables": variables}
        if rank != FAULTY:
            own.update(fatal=None, failures=[], dump=None, crash=None)
        files = {
            "run.json": json.dumps({**manifest, "host": f"node{rank // 8}", "variables": {**manifest["variables"], **variables}}),
            "process-0.json": json.dumps(own),
            "gpus.json": (RECORDING / "gpus.json").read_text(),
            "output.log": TRAINING + ((RECORDING / "output.log").read_text() if rank == FAULTY else ECHO.format(rank)),
        }
        (folder / str(rank)).mkdir()
        for name, text in files.items():
            (folder / str(rank) / name).write_text(text)


def merge(gpudiag: str, folder: Path, size: int) -> tuple[float, float, float]:
    """Seconds on the clock and on all cores together, and MiB."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen([gpudiag, "report", "--format", "json", str(folder)], stdout=output)
        _, _, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        ranks = json.load(output)["ranks"]
    if [rank["rank"] for rank in ranks if rank["first"]] != [FAULTY] or sum(rank["state"] == "victim" for rank in ranks) != size - 1:
        sys.exit(f"the report on {size} ranks is wrong")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    costs = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            simulate(Path(folder), size)
            seconds, cpu, mib = sorted(merge(sys.argv[1], Path(folder), size) for _ in range(ROUNDS))[ROUNDS // 2]
        costs.append(cpu / size)
        print(f"{size:5} ranks: {seconds:5.2f} s, {cpu:5.2f} s of CPU ({1000 * costs[-1]:.1f} ms a rank), {mib:.0f} MiB")
    if seconds > MOST_SECONDS or mib > MOST_MIB or costs[-1] > MOST_GROWTH * costs[0]:
        sys.exit(f"over the limits: {MOST_SECONDS} s, {MOST_MIB} MiB, and time in step with the ranks")


if __name__ == "__main__":
    main()
