"""A script that runs a program which cannot change some folders, and is otherwise free. Needs Landlock.

Usage: read_only.py FOLDER... -- PROGRAM [ARGUMENT...]. Landlock can only grant, so the folders above
these cannot gain or lose entries either.
"""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

from sandbox_worker.confinement import landlock, libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 444, 445, 446, 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# To write, remove and make; then also to move; then also to truncate.
_CHANGES_BY_VERSION = {1: 0x1FF2, 2: 0x3FF2}
_ALL_CHANGES = 0x7FF2


def _forbid_changes(folders: set[Path]) -> None:
    changes = _CHANGES_BY_VERSION.get(landlock.version(), _ALL_CHANGES)
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", changes), 8, 0)
    above = {parent for folder in folders for parent in folder.parents}
    for parent in above:
        if any(map(parent.is_relative_to, folders)):
            continue
        with suppress(PermissionError):
            for path in set(parent.iterdir()) - above - folders:
                rights = changes if path.is_dir() else changes & (_WRITE_FILE | _TRUNCATE)
                with suppress(OSError):
                    target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                    try:
                        rule = struct.pack("=Qi", rights, target)
                        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                    finally:
                        os.close(target)
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)


if __name__ == "__main__":
    split = sys.argv.index("--")
    if landlock.version():
        _forbid_changes(set(map(Path, sys.argv[1:split])))
    os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
