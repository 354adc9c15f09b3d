"""Runs cells in the installed kernel, as a notebook does, and prints the outputs of each as JSON.

Usage: cells.py CELL...    A cell that prints "interrupt me" is interrupted.
"""

import json
import sys

from jupyter_client.manager import KernelManager

manager = KernelManager(kernel_name="gpudiag", transport="ipc", ip="kernel")
manager.start_kernel(stdout=sys.stderr)
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=120)
cells = []


def keep(message):
    kind, content = message["msg_type"], message["content"]
    if kind in ("error", "display_data", "execute_result"):
        cells[-1].append({kind: content.get("ename") or content["data"]["text/plain"]})
    elif "interrupt me" in content.get("text", ""):
        manager.interrupt_kernel()


try:
    for source in sys.argv[1:]:
        cells.append([])
        client.execute_interactive(source, output_hook=keep, stop_on_error=False, timeout=120)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
print(json.dumps(cells))
