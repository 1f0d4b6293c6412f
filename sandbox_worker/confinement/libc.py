"""Raw Linux system calls. ctypes imports in a tenth of the time that the PyPI wrappers take."""

import ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | bytearray | None) -> int:
    """Call a C function that gives -1 on failure, which becomes an OSError. It may fill a bytearray."""
    result: int = getattr(_libc, function)(*map(_word, arguments))
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def _word(value: int | bytes | bytearray | None) -> object:
    if isinstance(value, bytearray):
        return (ctypes.c_char * len(value)).from_buffer(value)
    # ctypes would pass a bare int as 32 bits, and the kernel reads all 64.
    return ctypes.c_long(value) if isinstance(value, int) else value
