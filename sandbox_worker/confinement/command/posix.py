"""Runs a command in a process group of its own, and ends whatever it leaves behind."""

import os
import select
import signal
import sys
import time

from sandbox_worker.confinement.command import Grants

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.attributes import AttributeGuard

if sys.platform == "linux":
    from sandbox_worker.confinement.command import linux as system
else:
    from sandbox_worker.confinement.command import macos as system

_HOST = 0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Time to remove lock files between SIGTERM and SIGKILL.
_GRACE_SECONDS = 0.5


def supervise(command: list[str], grants: Grants | None, scratch: str | None) -> int:
    signals = _signals_as_input()
    watched = system.prepare(grants)
    child = os.fork()
    if child == 0:
        _become(command, grants)
    # The child does the same; whichever is first, the group exists before it can be signalled.
    try:
        os.setpgid(child, child)
    except OSError:
        pass
    try:
        code = _wait(child, signals, watched)
    finally:
        _end_group(child)
        system.end_strays()
    if code is None and scratch:
        import shutil

        # The host would remove it, but the host may be dead.
        shutil.rmtree(scratch, ignore_errors=True)
    return 128 + signal.SIGTERM if code is None else code


def _signals_as_input() -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    return reading


def _become(command: list[str], grants: Grants | None) -> None:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Python ignores the first two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *_STOP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    program = system.confine(command, grants)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        raise OSError(f"{program[0]}: {error.strerror}") from None


def _wait(child: int, signals: int, watched: "list[AttributeGuard]") -> int | None:
    """The command's exit code as a shell gives it, or None if it is to be stopped."""
    while True:
        ready, _, _ = select.select([_HOST, signals, *(guard.fileno() for guard in watched)], [], [])
        if _HOST in ready:
            return None
        if signals in ready:
            if any(number in _STOP_SIGNALS for number in os.read(signals, 4096)):
                return None
            if (code := _reap().get(child)) is not None:
                return code if code >= 0 else 128 - code
        for guard in watched:
            if guard.fileno() in ready:
                guard.answer()


def _reap() -> dict[int, int]:
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        pass
    return codes


def _end_group(group: int) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        os.killpg(group, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.005)
            _reap()
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)
    except OSError:  # Nothing is left of it.
        pass
