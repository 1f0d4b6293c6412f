"""Signals that ask the process to exit."""

import asyncio
import os
import signal
import sys
from typing import NoReturn

import anyio


def exit_requested() -> anyio.Event:
    """Set once SIGINT, SIGTERM or SIGHUP arrives."""
    loop, requested = asyncio.get_running_loop(), anyio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # nohup asks for SIGHUP to stay ignored.
        if (number := getattr(signal, name, None)) and (
            name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN
        ):
            if sys.platform == "win32":
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(requested.set))
            else:
                loop.add_signal_handler(number, requested.set)
    return requested


def exit_now(code: int) -> NoReturn:
    """An ordinary exit would wait for threads that are reading the input or importing an SDK."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
