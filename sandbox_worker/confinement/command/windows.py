"""A command on Windows: unconfined, in a job that ends with this process."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import threading

from sandbox_worker.confinement.command import feed

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.order import CommandOrder

assert sys.platform == "win32"

from sandbox_worker.confinement.windows import join_job  # noqa: E402

_UTF_8 = 65001


def supervise(order: CommandOrder) -> int:
    if order["limits"] is not None:
        raise ValueError("Windows cannot confine it")
    join_job()
    # Programs write to a pipe in their console's code page. The host gave us a hidden console of our own.
    ctypes.windll.kernel32.SetConsoleCP(_UTF_8)
    ctypes.windll.kernel32.SetConsoleOutputCP(_UTF_8)
    if not os.path.isdir(order["directory"]):
        raise ValueError(f"{order['directory']} is not a folder")
    reading, writing = os.pipe()
    child = subprocess.Popen(
        order["command"],
        cwd=order["directory"],
        env=order["environment"],
        stdin=reading,
        creationflags=subprocess.BELOW_NORMAL_PRIORITY_CLASS,
    )
    os.close(reading)
    threading.Thread(target=feed, args=(writing, order["stdin"] or b""), daemon=True).start()
    threading.Thread(target=_exit_with_host, daemon=True).start()
    # os._exit takes a signed number, and Windows gives a crash as an unsigned one.
    return child.wait() & 0x7FFFFFFF


def _exit_with_host() -> None:
    os.read(0, 1)
    os._exit(1)
