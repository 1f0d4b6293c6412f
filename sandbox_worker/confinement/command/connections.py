"""Checks where a command connects to, where neither a namespace nor Landlock can.

The supervisor makes each connection itself, to the address that it checked. If the kernel made it, another
thread of the command could change the address in between.
"""

from __future__ import annotations

import errno
import os
import struct

from sandbox_worker.confinement import libc

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.held_calls import HeldCall
    from sandbox_worker.confinement.command.order import CommandLimits

_AF_UNIX, _AF_INET, _AF_INET6, _SOCK_STREAM = 1, 2, 10, 1
_IPPROTO_TCP, _TCP_NODELAY = 6, 1
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_MAX_ADDRESS_BYTES = 128
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
# 127.0.0.1 and ::1, and the empty addresses, which lead to those.
_LOCALHOST = (b"\x7f\0\0\1", bytes(15) + b"\1", bytes(4), bytes(16))


def connect(call: HeldCall, limits: CommandLimits, own_namespaces: bool) -> None:
    opened: list[int] = []
    try:
        address = call.memory(1, max(0, min(call.integer(2), _MAX_ADDRESS_BYTES)))
        family = struct.unpack_from("H", address.ljust(2, b"\0"))[0]
        if family == _AF_UNIX and address[2:3] != b"\0":
            opened.append(call.open_path(address[2:].partition(b"\0")[0]))
            address = _checked_unix_address(opened[0], limits)
        elif not own_namespaces and not _is_open_port(family, address, limits):
            raise OSError(errno.ENETUNREACH, "")
        try:
            opened.append(_callers_socket(call))
        except PermissionError:
            if own_namespaces:
                raise
            opened.append(libc.call("socket", family, _SOCK_STREAM, 0))
            _stand_in(call, opened[-1], family)
        libc.call("connect", opened[-1], address, len(address))
        error = 0
    except OSError as failure:
        error = failure.errno or errno.EACCES
    for descriptor in opened:
        os.close(descriptor)
    call.end_with(error)


def listen(call: HeldCall) -> None:
    """For a command that has TCP only to connect. A socket that was never bound can listen too."""
    protocol = os.getxattr(call.process + b"fd/%d" % call.integer(0), "system.sockprotoname")
    if protocol.startswith(b"UNIX"):
        call.go_on()
    else:
        call.end_with(errno.ENETUNREACH)


def _checked_unix_address(socket_file: int, limits: CommandLimits) -> bytes:
    by_descriptor = f"/proc/self/fd/{socket_file}"
    if not os.readlink(by_descriptor).startswith(tuple(f"{folder}/" for folder in limits["socket_folders"])):
        raise OSError(errno.EACCES, "")
    return struct.pack("H", _AF_UNIX) + by_descriptor.encode() + b"\0"


def _is_open_port(family: int, address: bytes, limits: CommandLimits) -> bool:
    if family not in (_AF_INET, _AF_INET6):
        return False
    host = address[4:8] if family == _AF_INET else address[8:24].removeprefix(_IPV4_IN_IPV6)
    if limits["loopback"]:
        return host in _LOCALHOST or (len(host) == 4 and host[0] == 127)
    return host in _LOCALHOST and int.from_bytes(address[2:4], "big") in limits["ports"]


def _callers_socket(call: HeldCall) -> int:
    process = libc.call("syscall", _PIDFD_OPEN, int(_field(call.process + b"status", b"Tgid")), 0)
    try:
        return libc.call("syscall", _PIDFD_GETFD, process, call.integer(0), 0)
    finally:
        os.close(process)


def _stand_in(call: HeldCall, ours: int, family: int) -> None:
    """Docker lets no process take another's socket, so the caller gets ours in its place."""
    flags = int(_field(call.process + b"fdinfo/%d" % call.integer(0), b"flags"), 8)
    os.set_blocking(ours, not flags & os.O_NONBLOCK)
    if family != _AF_UNIX:
        # The caller's options are lost, and this is the one that clients set before they connect.
        libc.call("setsockopt", ours, _IPPROTO_TCP, _TCP_NODELAY, struct.pack("i", 1), 4)
    call.replace_descriptor(call.integer(0), ours, flags & os.O_CLOEXEC)


def _field(file: bytes, name: bytes) -> bytes:
    with open(file, "rb") as lines:
        return (b"\n" + lines.read()).partition(b"\n" + name + b":")[2].split()[0]
