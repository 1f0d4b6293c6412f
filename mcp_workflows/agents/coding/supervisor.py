"""A script that stands between us and a program, so that nothing the program started outlives us.

Usage: supervisor.py FOLDER PROGRAM [ARGUMENT...]. Input is passed on. When it ends, as it does however we
die, or when the program exits, every descendant is ended and FOLDER is removed. A process group would
not do: coding agents start their commands in sessions of their own.
"""

import ctypes
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Time for the program to save its session.
_GRACE_SECONDS = 1


def _keep(command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, where they can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    program = subprocess.Popen(command, stdin=subprocess.PIPE)
    # Two threads, so that a program that reads nothing cannot hide the end of our input.
    chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        while chunk := os.read(0, 1 << 16):
            chunks.put(chunk)
        over.set()

    def write(pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while chunk := chunks.get():
                pipe.write(chunk)
                pipe.flush()

    def wait() -> None:
        program.wait()
        over.set()

    threading.Thread(target=read, daemon=True).start()
    threading.Thread(target=write, args=(program.stdin,), daemon=True).start()
    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    over.wait()

    family = psutil.Process().children(recursive=True)
    program.terminate()
    # Some programs leave only when their input ends.
    chunks.put(b"")
    waiter.join(_GRACE_SECONDS)
    # Again and again, as one of them may have been starting another.
    while family := list(filter(_runs, {*family, *psutil.Process().children(recursive=True)})):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=0.05)
    waiter.join()
    return program.returncode if program.returncode >= 0 else 128 - program.returncode


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    code = 126
    try:
        code = _keep(sys.argv[2:])
    except (OSError, psutil.Error) as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        # The threads may be in the middle of a read or a write.
        os._exit(code)
