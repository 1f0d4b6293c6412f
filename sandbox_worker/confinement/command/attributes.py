"""Keeps a command from changing the mode, owner, times or attributes of files that it may not write.

Landlock leaves these calls alone, so seccomp holds each one while the supervisor looks at its path.
That stops a stray `chmod` or `touch`. A program that swaps the path at that very moment gets through.
"""

import ctypes
import errno
import os
import struct

from sandbox_worker.confinement import libc, seccomp
from sandbox_worker.confinement.seccomp import ABSENT

# Where a call's first arguments say which file it means.
_PATH, _LINK, _DESCRIPTOR, _AT = range(4)
# By name: its numbers, its form, and which argument holds its flags.
_CALLS = {
    "chmod": ((90, ABSENT), _PATH, None),
    "fchmod": ((91, 52), _DESCRIPTOR, None),
    "fchmodat": ((268, 53), _AT, None),
    "fchmodat2": ((452, 452), _AT, 3),
    "chown": ((92, ABSENT), _PATH, None),
    "fchown": ((93, 55), _DESCRIPTOR, None),
    "lchown": ((94, ABSENT), _LINK, None),
    "fchownat": ((260, 54), _AT, 4),
    "utime": ((132, ABSENT), _PATH, None),
    "utimes": ((235, ABSENT), _PATH, None),
    "futimesat": ((261, ABSENT), _AT, None),
    "utimensat": ((280, 88), _AT, 3),
    "setxattr": ((188, 5), _PATH, None),
    "lsetxattr": ((189, 6), _LINK, None),
    "fsetxattr": ((190, 7), _DESCRIPTOR, None),
    "setxattrat": ((463, 463), _AT, 2),
    "removexattr": ((197, 14), _PATH, None),
    "lremovexattr": ((198, 15), _LINK, None),
    "fremovexattr": ((199, 16), _DESCRIPTOR, None),
    "removexattrat": ((466, 466), _AT, 2),
    # Landlock covers it only from Linux 6.2.
    "truncate": ((76, 45), _PATH, None),
}
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
# seccomp_notif: id, thread, call number and arguments.
_REQUEST = struct.Struct("QI4xi12x6Q")
_PATH_MAX = 4096


class AttributeGuard:
    """Covers this process and all that it starts from now on."""

    def __init__(self, writable: list[str]) -> None:
        # Writing to /dev/null is no leave to change its mode.
        self._writable = tuple(os.fsencode(path) + b"/" for path in writable if not _is_device(path))
        self._forms = {seccomp.number(call): (form, flags) for call, form, flags in _CALLS.values()}
        self._listener = seccomp.ask_before([call for call, _, _ in _CALLS.values()])

    def fileno(self) -> int:
        return self._listener

    def answer(self) -> None:
        request = bytearray(_REQUEST.size)
        try:
            libc.call("ioctl", self._listener, _RECEIVE, request)
            ticket, thread, number, *arguments = _REQUEST.unpack(request)
            error = self._error_for(thread, number, arguments)
            reply = struct.pack("QqiI", ticket, 0, -error, 0 if error else _CONTINUE)
            libc.call("ioctl", self._listener, _SEND, reply)
        except OSError:  # The caller died or was interrupted, and no longer waits.
            pass

    def _error_for(self, thread: int, number: int, arguments: list[int]) -> int:
        try:
            target = _target(thread, *self._forms[number], arguments)
        except OSError as error:
            return error.errno or errno.EACCES
        # A pipe or a file in memory has no place in any folder.
        placeless = not target.startswith(b"/") or target.startswith(b"/memfd:")
        return 0 if placeless or (target + b"/").startswith(self._writable) else errno.EACCES


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not os.path.isdir(path)


def _target(thread: int, form: int, flags: int | None, arguments: list[int]) -> bytes:
    """The real path of the file that a held call would change."""
    process = b"/proc/%d/" % thread
    descriptor = ctypes.c_int(arguments[0]).value if form in (_DESCRIPTOR, _AT) else _AT_FDCWD
    start = process + (b"cwd" if descriptor == _AT_FDCWD else b"fd/%d" % descriptor)
    address = 0 if form == _DESCRIPTOR else arguments[1 if form == _AT else 0]
    path = _text_at(process, address) if address else b""
    if not path:
        return os.readlink(start)
    # That is how the C library changes a file that it holds open.
    if path.startswith(b"/proc/self/"):
        path = process + path.removeprefix(b"/proc/self/")
    link_itself = form == _LINK or (flags is not None and arguments[flags] & _AT_SYMLINK_NOFOLLOW)
    found = os.open(os.path.join(start, path), os.O_PATH | (os.O_NOFOLLOW if link_itself else 0))
    try:
        return os.readlink(b"/proc/self/fd/%d" % found)
    finally:
        os.close(found)


def _text_at(process: bytes, address: int) -> bytes:
    memory = os.open(process + b"mem", os.O_RDONLY)
    try:
        # The top byte of a pointer can hold a tag.
        return os.pread(memory, _PATH_MAX, address & (1 << 56) - 1).partition(b"\0")[0]
    finally:
        os.close(memory)
