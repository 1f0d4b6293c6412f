"""Landlock: a process and all its children reach only the files that a ruleset names."""

import os
import stat
import struct

from sandbox_worker.confinement import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEVICE = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
# How many kinds of file access each version of the kernel's interface knows.
_RIGHTS_KNOWN = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16, 6: 16, 7: 16, 8: 16}

BIND_TCP, CONNECT_TCP = 1, 2
# What can be kept within the confined processes: connections to abstract unix sockets, and signals.
ABSTRACT_SOCKETS, SIGNALS = 1, 2

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = 0xFFFF & ~(_MAKE_CHAR | _MAKE_BLOCK)
# To connect to the unix socket of a process that was confined separately, or not at all.
CONNECT_UNIX = 1 << 16

# The first versions that cover TCP, signals and unix sockets with a path.
_TCP_VERSION, SIGNALS_VERSION, UNIX_SOCKETS_VERSION = 4, 6, 9


def version() -> int:
    """The version of the kernel's Landlock interface, or 0 if it has none."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(
    rules: list[tuple[str, int]],
    refused_tcp: int = BIND_TCP | CONNECT_TCP,
    kept_inside: int = ABSTRACT_SOCKETS | SIGNALS,
    abi: int | None = None,
) -> None:
    """Allow only `rules`: paths, each with its rights on all beneath it. Absent paths are skipped."""
    abi = abi or version()
    handled = (1 << _RIGHTS_KNOWN.get(abi, 17)) - 1
    attributes = struct.pack(
        "QQQ",
        handled,
        refused_tcp if abi >= _TCP_VERSION else 0,
        kept_inside if abi >= SIGNALS_VERSION else 0,
    )
    ruleset = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, rights in rules:
            _allow(ruleset, path, rights & handled)
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        # Paths come resolved. One that has become a link since then must not grant its target.
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
