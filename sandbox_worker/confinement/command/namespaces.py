"""The namespaces that a call's commands share. The first command makes them, and later ones join."""

from __future__ import annotations

import _socket
import os
import struct

from sandbox_worker.confinement import libc
from sandbox_worker.confinement.command import mounts

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.order import Namespaces

# The user namespace comes first, as it gives the right to the others.
_FLAGS = {"user": 0x10000000, "mnt": mounts.NEW_NAMESPACE, "net": 0x40000000, "ipc": 0x08000000}
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_BACKLOG = 512


def enter(shared: Namespaces) -> None:
    for name, flag in _FLAGS.items():
        if name in shared["join"]:
            libc.call("setns", shared["join"][name], flag)
            os.close(shared["join"][name])
        elif name in shared["create"]:
            _create(name)
    if shared["mounts"] and "mnt" in shared["create"]:
        mounts.show_worktree(shared["mounts"])
    if shared["reply_to"] is not None:
        made = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in shared["create"]]
        made += [listener for address in shared["listen"] if (listener := _listen(*address)) is not None]
        host = _socket.socket(fileno=shared["reply_to"])
        host.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(made)}i", *made))])
        host.close()
        for descriptor in made:
            os.close(descriptor)


def probe() -> list[str]:
    """The kinds of namespace to make. Raises if they cannot be made and used."""
    try:
        # Root needs no user namespace, and keeps its rights over the machine without one.
        _create("mnt")
        kinds = []
    except PermissionError:
        kinds = ["user"]
    kinds += ["mnt", "net", "ipc"]
    for name in kinds:
        _create(name)
    # Ubuntu's AppArmor rules let the namespaces be made, and refuse what is done in them.
    mounts.probe()
    return kinds


def _create(name: str) -> None:
    if name == "user":
        _create_user_namespace()
    elif name == "mnt":
        mounts.unshare()
    else:
        libc.call("unshare", _FLAGS[name])
    if name == "net":
        any_socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        libc.call("ioctl", any_socket.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        any_socket.close()


def _create_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        _unshare_with_all_ids()
    else:
        libc.call("unshare", _FLAGS["user"])
    for file, own in (("uid_map", user), ("gid_map", group)):
        if not _read(f"/proc/self/{file}"):
            _write("/proc/self/setgroups", "deny")
            _write(f"/proc/self/{file}", f"{own} {own} 1")


def _unshare_with_all_ids() -> None:
    """Root works on other users' files, and only a process that stays outside may map their ids."""
    waiting, ready = os.pipe()
    if (helper := os.fork()) == 0:
        try:
            os.close(ready)
            os.read(waiting, 1)
            for file in ("uid_map", "gid_map"):
                ranges = map(str.split, _read(f"/proc/self/{file}").splitlines())
                _write(f"/proc/{os.getppid()}/{file}", "".join(f"{at} {at} {n}\n" for at, _, n in ranges))
        finally:
            os._exit(0)
    try:
        libc.call("unshare", _FLAGS["user"])
    finally:
        os.close(waiting)
        os.close(ready)
        os.waitpid(helper, 0)


def _listen(host: str, port: int) -> int | None:
    """None for an IPv6 address on a machine without IPv6."""
    try:
        listener = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
        listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
        # As bytes, since text would load the codec for international names.
        listener.bind((host.encode(), port))
    except OSError as error:
        if ":" in host:
            return None
        raise OSError(f"port {port}, which allowed_hosts needs, is taken: {error.strerror}") from None
    listener.listen(_BACKLOG)
    return listener.detach()


def _read(file: str) -> str:
    with open(file) as stream:
        return stream.read()


def _write(file: str, text: str) -> None:
    with open(file, "w") as stream:
        stream.write(text)
