#!/usr/bin/env python3
"""Times `gpudiag explain` on a GPU core dump and fails if it takes over 1 s or 200 MiB.

    tests/bench/dump.py target/release/gpudiag DUMP
"""

from __future__ import annotations

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 5
MAX_SECONDS = 1.0
MAX_MIB = 200


def explain(gpudiag: Path, dump: Path) -> float:
    start = time.perf_counter()
    result = subprocess.run([gpudiag.resolve(), "explain", "--format", "json", dump], capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if not result.stdout or json.loads(result.stdout)["outcome"] != "fault":
        sys.exit(f"gpudiag found no fault in {dump}: {result.stderr.strip()}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpudiag", type=Path)
    parser.add_argument("dump", type=Path)
    arguments = parser.parse_args()
    seconds = statistics.median(explain(arguments.gpudiag, arguments.dump) for _ in range(RUNS))
    mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{arguments.dump.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s (median of {RUNS}), peak {mib:.0f} MiB")
    return int(seconds > MAX_SECONDS or mib > MAX_MIB)


if __name__ == "__main__":
    sys.exit(main())
