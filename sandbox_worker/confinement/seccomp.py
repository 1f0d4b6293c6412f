"""seccomp filters: a system call that they refuse fails with an error, and the process lives on."""

import ctypes
import errno
import os
import struct
import sys

from sandbox_worker.confinement import libc

# By machine: its AUDIT_ARCH value, and its place in the pairs of numbers below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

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

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET = 0, 4
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALLS = 0x40000000
_FILTER_MODE = 2

_Instruction = tuple[int, int, int, int]


def supported() -> bool:
    return os.uname().machine in _MACHINES and sys.maxsize > 2**32


def allow_only_computing() -> None:
    _install([step for call in _WORKER_CALLS.values() for step in _on(call, _ALLOW)], _FAIL | errno.EPERM)


def _on(call: tuple[int, int], verdict: int) -> list[_Instruction]:
    number = call[_MACHINES[os.uname().machine][1]]
    return [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, verdict)]


def _install(checks: list[_Instruction], otherwise: int) -> None:
    program = [
        # Another calling convention numbers the calls differently, and would slip past the checks.
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, 2, _MACHINES[os.uname().machine][0]),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        *checks,
        (_RETURN, 0, 0, otherwise),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.prctl(libc.PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code)))
