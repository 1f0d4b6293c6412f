"""Runs a program as on a Linux kernel that lacks a feature, by a seccomp filter that its children inherit.

As a program: kernels.py FEATURE[,FEATURE] PROGRAM [ARGUMENT...]
"""

import ctypes
import errno
import os
import struct
import sys

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _NEW_LISTENER = 22, 38, 8
# The numbers of seccomp, prctl and unshare.
_CALLS = {"x86_64": (317, 157, 272), "aarch64": (277, 167, 97)}


def lacking(*features):
    """Words to put before a command. Features: landlock, listeners, seccomp and namespaces."""
    return [sys.executable, "-I", "-S", __file__, ",".join(features)]


def _refuse(call, error, test=None):
    """`test` is a jump, the index of an argument and a value."""
    checks = [(_LOAD, 0, 0, 16 + 8 * test[1]), (test[0], 0, 1, test[2])] if test else []
    return [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(checks) + 1, call), *checks, (_RETURN, 0, 0, _FAIL | error)]


def _remove(features):
    seccomp, prctl, unshare = _CALLS[os.uname().machine]
    rules = {
        # Docker Desktop and gVisor.
        "landlock": [step for call in (444, 445, 446) for step in _refuse(call, errno.ENOSYS)],
        # gVisor.
        "listeners": _refuse(seccomp, errno.EINVAL, (_IF_ANY_BIT, 1, _NEW_LISTENER)),
        # An amd64 container on Apple silicon.
        "seccomp": _refuse(seccomp, errno.ENOSYS)
        + _refuse(prctl, errno.EINVAL, (_IF_EQUAL, 0, _PR_SET_SECCOMP)),
        # Docker's default profile.
        "namespaces": _refuse(unshare, errno.EPERM),
    }
    program = [*(step for feature in features for step in rules[feature]), (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(word, (1, 0, 0, 0))) or libc.prctl(
        _PR_SET_SECCOMP, word(2), header
    ):
        raise OSError(ctypes.get_errno(), "the filter was refused")


if __name__ == "__main__":
    _remove(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
