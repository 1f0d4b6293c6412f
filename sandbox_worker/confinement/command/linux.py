"""A command on Linux: Landlock for files and other processes, seccomp for the network."""

import errno
import os
import signal
import struct

from sandbox_worker.confinement import landlock, libc, seccomp
from sandbox_worker.confinement.command import Grants
from sandbox_worker.confinement.command.attributes import AttributeGuard

_RIGHTS = {"list": landlock.LIST, "read": landlock.READ, "write": landlock.WRITE}
_CAPABILITIES_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE, FOWNER and FSETID: root in a container works on files that another user owns.
_FILE_CAPABILITIES = 0b11011


def can_confine() -> bool:
    return landlock.version() > 0 and seccomp.supported()


def prepare(grants: Grants | None) -> list[AttributeGuard]:
    """In the supervisor, before it forks. Gives the guards that it must answer."""
    # A process that leaves the command's group still comes to us when its parent ends.
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    if grants is None:
        return []
    try:
        return [AttributeGuard(grants["write"])]
    except OSError as error:
        # A process can have only one such guard, and some containers have taken the place.
        if error.errno == errno.EBUSY:
            return []
        raise


def confine(command: list[str], grants: Grants | None) -> list[str]:
    """In the child. Gives the program to become."""
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    if grants is not None:
        landlock.restrict([(path, _RIGHTS[kind]) for kind, paths in grants.items() for path in paths])
        seccomp.refuse_network(allow_unix_sockets=landlock.version() >= landlock.UNIX_SOCKETS_VERSION)
        kept = _FILE_CAPABILITIES & _permitted_capabilities()
        libc.call("capset", _capabilities_header(), struct.pack("6I", kept, kept, 0, 0, 0, 0))
    return command


def _capabilities_header() -> bytes:
    return struct.pack("Ii", _CAPABILITIES_VERSION, 0)


def _permitted_capabilities() -> int:
    sets = bytearray(24)
    libc.call("capget", _capabilities_header(), sets)
    return int(struct.unpack("6I", sets)[1])


def end_strays() -> None:
    """Kill the processes that left the command's group. Each death hands us that one's children."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
    except (ChildProcessError, PermissionError):  # None is left, or one became another user's.
        pass


def _children() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and _parent_of(name) == os.getpid()]


def _parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return int(status.read().rpartition(b")")[2].split()[1])
    except OSError:
        return None
