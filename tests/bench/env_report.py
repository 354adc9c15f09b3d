"""Times `gpudiag env-report` against PyTorch's collect_env, in the environment of this Python.

Usage: python tests/bench/env_report.py GPUDIAG
"""

import statistics
import subprocess
import sys
import time

ROUNDS = 3


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    commands = {
        "env-report": [sys.argv[1], "env-report", "--python", sys.executable],
        "collect_env": [sys.executable, "-m", "torch.utils.collect_env"],
    }
    medians = {}
    for name, command in commands.items():
        times = [seconds(command) for _ in range(ROUNDS)]
        medians[name] = statistics.median(times)
        print(f"{name}: first {times[0]:.2f} s, median of {ROUNDS} {medians[name]:.2f} s")
    print(f"env-report is {medians['collect_env'] / medians['env-report']:.1f} times as fast")


if __name__ == "__main__":
    main()
