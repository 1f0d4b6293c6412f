"""Raw Linux system calls. ctypes imports in a tenth of the time that the PyPI wrappers take."""

import ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a C function that gives -1 on failure, which becomes an OSError."""
    # ctypes would pass a bare int as 32 bits, and the kernel reads all 64.
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int, data: int | bytes = 0) -> int:
    return call("prctl", option, value, data, 0, 0)
