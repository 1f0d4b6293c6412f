"""Runs a command in a process group of its own, and ends whatever it leaves behind."""

from __future__ import annotations

import _thread
import os
import select
import sys
import time

from sandbox_worker.confinement.command import OVER_LIMIT_CODE, feed
from sandbox_worker.confinement.command.watching import Watcher

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    import signal

    from sandbox_worker.confinement.command.held_calls import HeldCalls
    from sandbox_worker.confinement.command.order import CommandOrder
else:
    # The same functions without `enum`, which would add a quarter to the time that a command takes to start.
    import _signal as signal

if sys.platform == "linux":
    from sandbox_worker.confinement.command import linux as system
else:
    from sandbox_worker.confinement.command import macos as system

_HOST = 0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Time to remove lock files between SIGTERM and SIGKILL.
_GRACE_SECONDS = 0.5


def supervise(order: CommandOrder) -> int:
    signals = _signals_as_input()
    if os.sep not in order["command"][0]:
        # The search of PATH needs it, and nothing can be imported once the command's mounts are made.
        import warnings  # noqa: F401
    watcher = Watcher(order["ceilings"])
    held = system.prepare(order)
    os.chdir(order["directory"])
    reading, writing = (os.open(os.devnull, os.O_RDONLY), None) if order["stdin"] is None else os.pipe()
    child = os.fork()
    if child == 0:
        watcher.give_way()
        _become(order, reading)
    os.close(reading)
    # The child does the same; whichever is first, the group exists before it can be signalled.
    try:
        os.setpgid(child, child)
    except OSError:
        pass
    try:
        if writing is not None:
            _thread.start_new_thread(feed, (writing, order["stdin"] or b""))
        code = _wait(child, signals, held, watcher, order["background"])
    finally:
        _end_group(child, held, 0 if watcher.complaint else _GRACE_SECONDS)
        system.end_strays()
    if order["folder"] and select.select([_HOST], [], [], 0)[0] and not os.read(_HOST, 1):
        _remove(order["folder"])
    if code is not None:
        watcher.look_at_files([])
    if watcher.complaint:
        os.write(2, watcher.complaint.encode())
        return OVER_LIMIT_CODE
    return 128 + signal.SIGTERM if code is None else code


def _signals_as_input() -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    return reading


def _become(order: CommandOrder, stdin: int) -> None:
    os.setpgid(0, 0)
    os.dup2(stdin, 0)
    # Python ignores the first two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *_STOP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    program = system.confine(order)
    try:
        os.execvpe(program[0], program, order["environment"])
    except OSError as error:
        raise OSError(f"{program[0]}: {error.strerror}") from None


def _wait(child: int, signals: int, held: HeldCalls | None, watcher: Watcher, for_all: bool) -> int | None:
    """The command's exit code as a shell gives it, or None if it is to be stopped."""
    watched = [_HOST, signals, *([held.fileno()] if held else [])]
    code = None
    while not watcher.must_stop():
        ready, _, _ = select.select(watched, [], [], watcher.seconds_to_wait())
        if _HOST in ready:
            return None
        if signals in ready:
            if any(number in _STOP_SIGNALS for number in os.read(signals, 4096)):
                return None
            codes, others_live = _reap()
            code = codes.get(child, code)
            if code is not None and not (for_all and others_live):
                return code if code >= 0 else 128 - code
        if held and held.fileno() in ready:
            held.answer()
    return None


def _reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, and whether any is left."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def _end_group(group: int, held: HeldCalls | None, grace_seconds: float) -> None:
    deadline = time.monotonic() + grace_seconds
    try:
        os.killpg(group, signal.SIGTERM)
        while time.monotonic() < deadline:
            # Cleaning up may take a call that is held.
            if select.select([held.fileno()] if held else [], [], [], 0.005)[0] and held:
                held.answer()
            _reap()
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)
    except OSError:  # Nothing is left of it.
        pass


def _remove(folder: str) -> None:
    """As far as it can, following no link. `shutil` takes as long to import as all the rest."""
    try:
        for _, folders, files, descriptor in os.fwalk(folder, topdown=False):
            for name in (*files, *folders):
                try:
                    os.unlink(name, dir_fd=descriptor)
                except OSError:
                    os.rmdir(name, dir_fd=descriptor)
        os.rmdir(folder)
    except OSError:
        pass
