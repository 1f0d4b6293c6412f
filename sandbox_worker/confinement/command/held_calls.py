"""System calls that Landlock cannot judge. Seccomp holds each one until the supervisor has answered it.

Changes to a file's mode, owner, times or attributes are checked by their path. That stops a stray `chmod`
or `touch`. A program that swaps the path at that very moment gets through.
"""

from __future__ import annotations

import _thread
import ctypes
import errno
import os
import struct

from sandbox_worker.confinement import libc, seccomp
from sandbox_worker.confinement.command import connections
from sandbox_worker.confinement.seccomp import ABSENT

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.order import CommandLimits

# Where a call's first arguments say which file it means.
_PATH, _LINK, _DESCRIPTOR, _AT = range(4)
# By name: its numbers, its form, and which argument holds its flags.
_ATTRIBUTE_CALLS = {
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
# By name: its numbers, and which argument holds the new name.
_RENAME_CALLS = {"rename": ((82, ABSENT), 1), "renameat": ((264, 38), 3), "renameat2": ((316, 276), 3)}
_CONNECT, _LISTEN = (42, 203), (50, 201)

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE, _AT_THIS_NUMBER = 1, 1
# seccomp_notif: id, thread, call number and arguments.
_REQUEST = struct.Struct("QI4xi12x6Q")
_PATH_MAX = 4096
_MAX_CONFIG_BYTES = 1 << 20


class HeldCall:
    """One system call of a command, which waits until `go_on` or `end_with` is called."""

    def __init__(self, listener: int, request: bytearray) -> None:
        self._listener = listener
        self._ticket, thread, self.number, *arguments = _REQUEST.unpack(request)
        self.arguments: list[int] = arguments
        self.process: bytes = b"/proc/%d/" % thread

    def go_on(self) -> None:
        """The kernel makes the call, with whatever its arguments point to by then."""
        self._send(0, _CONTINUE)

    def end_with(self, error: int) -> None:
        """The call is not made, and gives this error. 0 is success."""
        self._send(error, 0)

    def integer(self, argument: int) -> int:
        return ctypes.c_int(self.arguments[argument]).value

    def memory(self, argument: int, length: int) -> bytes:
        memory = os.open(self.process + b"mem", os.O_RDONLY)
        try:
            # The top byte of a pointer can hold a tag.
            return os.pread(memory, length, self.arguments[argument] & (1 << 56) - 1)
        finally:
            os.close(memory)

    def text(self, argument: int) -> bytes:
        return self.memory(argument, _PATH_MAX).partition(b"\0")[0] if self.arguments[argument] else b""

    def open_path(self, path: bytes, start: int = _AT_FDCWD, flags: int = 0) -> int:
        """What a path leads to for the caller, from one of its descriptors or its working folder."""
        # That is how the C library changes a file that it holds open.
        if path.startswith(b"/proc/self/"):
            path = self.process + path.removeprefix(b"/proc/self/")
        folder = self.process + (b"cwd" if start == _AT_FDCWD else b"fd/%d" % start)
        return os.open(os.path.join(folder, path) if path else folder, os.O_PATH | flags)

    def real_path(self, path: bytes, start: int = _AT_FDCWD, flags: int = 0) -> bytes:
        found = self.open_path(path, start, flags)
        try:
            return os.readlink(b"/proc/self/fd/%d" % found)
        finally:
            os.close(found)

    def replace_descriptor(self, theirs: int, ours: int, flags: int) -> None:
        request = struct.pack("QIIII", self._ticket, _AT_THIS_NUMBER, ours, theirs, flags)
        libc.call("ioctl", self._listener, _ADD_DESCRIPTOR, request)

    def _send(self, error: int, flags: int) -> None:
        try:
            libc.call("ioctl", self._listener, _SEND, struct.pack("QqiI", self._ticket, 0, -error, flags))
        except OSError:  # The caller died or was interrupted, and no longer waits.
            pass


class HeldCalls:
    """Holds the calls of this process and all that it starts from now on. Each one gets an answer."""

    def __init__(self, limits: CommandLimits, *, own_namespaces: bool, hold_connect: bool) -> None:
        self._limits, self._own_namespaces = limits, own_namespaces
        writable = [path for kind, path in limits["paths"] if kind == "write"]
        # Permission to write to /dev/null is no permission to change its mode.
        self._writable = tuple(os.fsencode(path) + b"/" for path in writable if not _is_device(path))
        self._configs = [os.fsencode(path) for path in limits["protected"] if path.endswith("/config")]
        self._forms = {seccomp.number(call): (form, flags) for call, form, flags in _ATTRIBUTE_CALLS.values()}
        self._new_names = {seccomp.number(call): argument for call, argument in _RENAME_CALLS.values()}
        held = [call for call, _, _ in _ATTRIBUTE_CALLS.values()]
        if own_namespaces and self._configs:
            held += [call for call, _ in _RENAME_CALLS.values()]
        if hold_connect:
            held.append(_CONNECT)
        if limits["ports"] and not limits["loopback"]:
            held.append(_LISTEN)
        self._listener = seccomp.ask_before(held)

    def fileno(self) -> int:
        return self._listener

    def answer(self) -> None:
        request = bytearray(_REQUEST.size)
        try:
            libc.call("ioctl", self._listener, _RECEIVE, request)
        except OSError:  # The caller died or was interrupted.
            return
        call = HeldCall(self._listener, request)
        try:
            if call.number in self._forms:
                self._change_attributes(call)
            elif call.number in self._new_names:
                self._rename(call)
            else:
                self._use_socket(call)
        except OSError as error:
            call.end_with(error.errno or errno.EACCES)

    def _change_attributes(self, call: HeldCall) -> None:
        form, flags = self._forms[call.number]
        start = call.integer(0) if form in (_DESCRIPTOR, _AT) else _AT_FDCWD
        path = b"" if form == _DESCRIPTOR else call.text(1 if form == _AT else 0)
        link_itself = form == _LINK or (flags is not None and call.arguments[flags] & _AT_SYMLINK_NOFOLLOW)
        target = call.real_path(path, start, os.O_NOFOLLOW if path and link_itself else 0)
        # A pipe or a file in memory has no place in any folder.
        placeless = not target.startswith(b"/") or target.startswith(b"/memfd:")
        if placeless or (target + b"/").startswith(self._writable):
            call.go_on()
        else:
            call.end_with(errno.EACCES)

    def _rename(self, call: HeldCall) -> None:
        """Git writes its config anew for `git branch -m`, changed or not. Unchanged, that need not fail."""
        argument = self._new_names[call.number]
        try:
            name = call.text(argument)
            if name.endswith(b"config"):
                config = call.real_path(name, call.integer(2) if argument == 3 else _AT_FDCWD)
                if config in self._configs and _start_of(config) == _start_of(config + b".lock"):
                    os.unlink(config + b".lock")
                    call.end_with(0)
                    return
        except OSError:
            pass
        call.go_on()

    def _use_socket(self, call: HeldCall) -> None:
        if call.number == seccomp.number(_LISTEN):
            connections.listen(call)
        elif os.path.exists(b"/proc/self/task/" + os.path.basename(call.process[:-1])):
            call.go_on()  # Our own, made for the command.
        else:
            # On a thread, as it may block, and its own call is held too.
            _thread.start_new_thread(connections.connect, (call, self._limits, self._own_namespaces))


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not os.path.isdir(path)


def _start_of(file: bytes) -> bytes:
    # A command could put a pipe there.
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        return os.read(descriptor, _MAX_CONFIG_BYTES)
    finally:
        os.close(descriptor)
