"""The sandbox on macOS: the system's sandbox, and a watcher for what that kernel does not enforce."""

import ctypes
import os
import resource
import signal
import sys
import time

# `deny default` leaves two things open: other processes' arguments and environment, which hold the server's
# keys, and the fcntls that change a file through a read-only descriptor.
PROFILE = """\
(version 1)
(deny default)
(deny process-info*)
(deny process-info-pidinfo)
(allow process-info-pidinfo (target self))
(allow sysctl-read (sysctl-name-prefix "hw."))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny system-fcntl (fcntl-command 80 110))
"""
_WATCH_SECONDS = 0.1
# `ri_phys_footprint` among the 64-bit words of `rusage_info_v0`.
_FOOTPRINT, _USAGE_WORDS = 9, 12

_system = ctypes.CDLL(None)


def confine(memory_bytes: int) -> list[str]:
    sandbox, parent = os.getpid(), os.getppid()
    ceiling = _footprint(sandbox) + memory_bytes
    # A process and not a thread, which a spinning script could keep from the interpreter's lock.
    if os.fork() == 0:
        try:
            _watch(sandbox, parent, ceiling)
        finally:
            os._exit(0)
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_NPROC):
        resource.setrlimit(limit, (0, 0))
    layers = ["parent-death", "memory-watch", "rlimits"]
    error = ctypes.c_char_p()
    if _system.sandbox_init(PROFILE.encode(), ctypes.c_uint64(0), ctypes.byref(error)) == 0:
        layers.append("seatbelt")
    else:
        print(f"The macOS sandbox was refused: {error.value!r}", file=sys.stderr)
    return layers


def _watch(sandbox: int, parent: int, ceiling: int) -> None:
    """macOS has no parent-death signal, and it ignores RLIMIT_AS."""
    # The host tells the sandbox's end by its pipes closing.
    os.closerange(0, 256)
    while os.getppid() == sandbox:
        if not _alive(parent) or _footprint(sandbox) > ceiling:
            os.kill(sandbox, signal.SIGKILL)
            return
        time.sleep(_WATCH_SECONDS)


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # An orphan's parent is launchd, which we may not signal either.
        return False
    return True


def _footprint(pid: int) -> int:
    usage = (ctypes.c_uint64 * _USAGE_WORDS)()
    _system.proc_pid_rusage(pid, 0, usage)
    return int(usage[_FOOTPRINT])
