"""seccomp filters: a system call that they refuse fails with an error, and the process lives on."""

import ctypes
import errno
import os
import struct
import sys

from sandbox_worker.confinement import libc

_MACHINE = os.uname().machine
_AUDIT_ARCHES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# All that computing, and talking over open pipes, needs.
_WORKER_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "close": (3, 57),
    "fstat": (5, 80),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "madvise": (28, 233),
    "brk": (12, 214),
    "futex": (202, 98),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "gettimeofday": (96, 169),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getrandom": (318, 278),
    "exit": (60, 93),
    "exit_group": (231, 94),
}

# Ways to reach other processes that pass by both sockets and files.
_SHARED_STATE_CALLS = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
}
_SOCKET, _SOCKETPAIR, _PRLIMIT = (41, 198), (53, 199), (302, 261)
_IO_URING_SETUP, _SECCOMP = (425, 425), (317, 277)
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE_MASK = 1, 1, 5, 0xF

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_X32_CALLS = 0x40000000
_SET_FILTER, _NEW_LISTENER = 1, 8

# A system call's numbers on x86_64 and on aarch64, where the oldest calls are ABSENT.
Call = tuple[int, int]
ABSENT = -1
_Instruction = tuple[int, int, int, int]


def supported() -> bool:
    return _MACHINE in _AUDIT_ARCHES and sys.maxsize > 2**32


def number(call: Call) -> int:
    return call[0] if _MACHINE == "x86_64" else call[1]


def allow_only_computing() -> None:
    _install(_on(list(_WORKER_CALLS.values()), _ALLOW), _FAIL | errno.EPERM)


def refuse_network(*, allow_unix_sockets: bool) -> None:
    # An error of its own, so that whoever reads a command's output can tell the cause.
    unreachable = _FAIL | errno.ENETUNREACH
    if allow_unix_sockets:
        checks = _unless(_SOCKET, 0, [_AF_UNIX], unreachable)
    else:
        # One end of a datagram pair can still send to any address.
        checks = _on([_SOCKET], unreachable)
        checks += _unless(_SOCKETPAIR, 1, [_SOCK_STREAM, _SOCK_SEQPACKET], unreachable, _SOCKET_TYPE_MASK)
    # A ring makes sockets without a system call. Programs fall back when it seems not to exist.
    checks += _on([_IO_URING_SETUP], _FAIL | errno.ENOSYS)
    checks += _on(list(_SHARED_STATE_CALLS.values()), _FAIL | errno.EPERM)
    checks += _unless(_PRLIMIT, 0, [0], _FAIL | errno.EPERM)
    _install(checks, _ALLOW)


def ask_before(calls: list[Call]) -> int:
    """Hold each of `calls` until it is answered on the descriptor that this gives."""
    return _install(_on(calls, _ASK), _ALLOW, _NEW_LISTENER)


def _on(calls: list[Call], verdict: int) -> list[_Instruction]:
    present = [number(call) for call in calls if number(call) != ABSENT]
    return [step for found in present for step in [(_JUMP_IF_EQUAL, 0, 1, found), (_RETURN, 0, 0, verdict)]]


def _unless(
    call: Call, argument: int, values: list[int], verdict: int, mask: int = 0xFFFFFFFF
) -> list[_Instruction]:
    """Give `verdict` on a call unless one of its arguments is among `values`."""
    body = [
        (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument),
        (_AND, 0, 0, mask),
        *((_JUMP_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)),
        (_RETURN, 0, 0, verdict),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return [(_JUMP_IF_EQUAL, 0, len(body), number(call)), *body]


def _install(checks: list[_Instruction], otherwise: int, flags: int = 0) -> int:
    program = [
        # Another calling convention numbers the calls differently, and would slip past the checks.
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, 2, _AUDIT_ARCHES[_MACHINE]),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        *checks,
        (_RETURN, 0, 0, otherwise),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    return libc.call("syscall", number(_SECCOMP), _SET_FILTER, flags, header)
