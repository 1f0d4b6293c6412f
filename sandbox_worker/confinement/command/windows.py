"""A command on Windows: unconfined, in a job that ends with this process."""

import os
import subprocess
import sys
import threading

from sandbox_worker.confinement.command import Grants

assert sys.platform == "win32"

from sandbox_worker.confinement.windows import join_job  # noqa: E402


def supervise(command: str | list[str], grants: Grants | None, scratch: str | None) -> int:
    if grants is not None:
        raise ValueError("Windows cannot confine it")
    join_job()
    child = subprocess.Popen(command, shell=isinstance(command, str), stdin=subprocess.DEVNULL)
    threading.Thread(target=_exit_with_host, daemon=True).start()
    # os._exit takes a signed number, and Windows gives a crash as an unsigned one.
    return child.wait() & 0x7FFFFFFF


def _exit_with_host() -> None:
    os.read(0, 1)
    os._exit(1)
