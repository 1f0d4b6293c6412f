"""A command on Linux: Landlock for files and other processes, namespaces and seccomp for the network."""

from __future__ import annotations

import os
import struct
import sys

from sandbox_worker.confinement import landlock, libc, seccomp
from sandbox_worker.confinement.command.held_calls import HeldCalls

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.order import CommandLimits, CommandOrder

_RIGHTS = {"list": landlock.LIST, "read": landlock.READ, "write": landlock.WRITE}
_SIGKILL = 9
_CAPABILITIES_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE, FOWNER and FSETID: root in a container works on files that another user owns.
_FILE_CAPABILITIES = 0b11011


def prepare(order: CommandOrder) -> HeldCalls | None:
    """In the supervisor, before it forks. Gives the held calls that it must answer."""
    # A process that leaves the command's group still comes to us when its parent ends.
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    limits, shared = order["limits"], order["namespaces"]
    if shared:
        from sandbox_worker.confinement.command import mounts, namespaces

        # The mounts may put files that commands can write at the place of our own, or of Python's.
        sys.meta_path.clear()
        namespaces.enter(shared)
        if limits:
            mounts.make_own_view(limits)
    if not limits or not limits["listener"]:
        return None
    return HeldCalls(limits, own_namespaces=bool(shared), hold_connect=_holds_connect(limits))


def confine(order: CommandOrder) -> list[str]:
    """In the child. Gives the program to become."""
    libc.prctl(libc.PR_SET_PDEATHSIG, _SIGKILL)
    if limits := order["limits"]:
        _restrict(limits, own_namespaces=bool(order["namespaces"]))
        kept = _FILE_CAPABILITIES & _permitted_capabilities()
        libc.call("capset", _capabilities_header(), struct.pack("6I", kept, kept, 0, 0, 0, 0))
    return list(order["command"])


def probe() -> None:
    """Prints "listener" if calls can be held, and the kinds of namespace to make, if they work."""
    from sandbox_worker.confinement.command import namespaces

    try:
        if seccomp.supported():
            # EINVAL under gVisor, and EBUSY where a container has taken the one place for a listener.
            seccomp.ask_before([])
            print("listener", flush=True)
    except OSError:
        pass
    print(*namespaces.probe())


def _restrict(limits: CommandLimits, *, own_namespaces: bool) -> None:
    rules = [(path, _RIGHTS[kind]) for kind, path in limits["paths"]]
    rules += [(folder, landlock.CONNECT_UNIX) for folder in limits["socket_folders"]]
    if own_namespaces:
        landlock.restrict(rules, 0, landlock.SIGNALS, limits["landlock_version"])
    else:
        # Where TCP is allowed, it is the supervisor that connects.
        refused = landlock.CONNECT_TCP | (0 if limits["loopback"] else landlock.BIND_TCP)
        landlock.restrict(rules, refused, abi=limits["landlock_version"])
    if limits["seccomp"]:
        seccomp.refuse_network(
            allow_unix_sockets=_landlock_covers_unix_sockets(limits),
            own_namespaces=own_namespaces,
            connect_is_held=_holds_connect(limits),
            allow_tcp=_holds_connect(limits) and _uses_machines_loopback(limits),
        )


def _holds_connect(limits: CommandLimits) -> bool:
    needed = _uses_machines_loopback(limits) or not _landlock_covers_unix_sockets(limits)
    return needed and limits["listener"]


def _uses_machines_loopback(limits: CommandLimits) -> bool:
    return limits["loopback"] or bool(limits["ports"])


def _landlock_covers_unix_sockets(limits: CommandLimits) -> bool:
    return limits["landlock_version"] >= landlock.UNIX_SOCKETS_VERSION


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
                    os.kill(child, _SIGKILL)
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
