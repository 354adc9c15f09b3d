"""Starts ipykernel, tells the gpudiag above it about each cell, and shows its diagnosis under a cell that fails."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
import time
import traceback
from typing import Any

# Naming the stacks of a large framework for the first time takes some seconds.
DIAGNOSIS_SECONDS = 60
NOTICE_SECONDS = 2


def ask(address: str, message: dict[str, Any], seconds: float) -> str:
    """The kernel works on, with no answer, if gpudiag is gone."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as line:
        line.settimeout(seconds)
        line.connect("\0" + address)
        line.sendall(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
        line.shutdown(socket.SHUT_WR)
        with line.makefile("rb") as answer:
            return answer.read().decode(errors="replace")
    return ""


def attach(shell: Any, address: str) -> None:
    cache = shell.compile.cache
    # Magics such as %%capture run a cell inside the cell, and both fail with one exception.
    diagnosed = [0]

    def cache_and_tell(source: str, number: int = 0, *others: Any, **named: Any) -> str:
        file: str = cache(source, number, *others, **named)
        ask(address, {"cell": {"file": file, "number": number or 0, "source": source}}, NOTICE_SECONDS)
        return file

    def before_cell(_: Any) -> None:
        diagnosed[0] = 0

    def after_cell(result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is None or id(error) == diagnosed[0]:
            return
        diagnosed[0] = id(error)
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        diagnosis = ask(address, {"failure": text}, DIAGNOSIS_SECONDS)
        if diagnosis:
            shell.display_pub.publish({"text/plain": diagnosis})

    shell.compile.cache = cache_and_tell
    shell.events.register("pre_run_cell", before_cell)
    shell.events.register("post_run_cell", after_cell)


def end_with(server: int) -> None:
    """ipykernel ends when its parent does, but here its parent is gpudiag."""
    while os.path.exists(f"/proc/{server}"):
        time.sleep(1)
    os._exit(1)


def main() -> None:
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    from ipykernel.kernelapp import IPKernelApp

    address, server = os.environ.pop("GPUDIAG_NOTEBOOK", ""), os.environ.get("JPY_PARENT_PID", "")
    app = IPKernelApp.instance()
    app.initialize()
    if address:
        attach(app.shell, address)
    if server.isdigit() and os.path.exists(f"/proc/{server}"):
        threading.Thread(target=end_with, args=(int(server),), daemon=True).start()
    app.start()


if __name__ == "__main__":
    main()
