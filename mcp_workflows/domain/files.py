"""Where files on Windows behave unlike those elsewhere."""

import os
import sys
import time
from pathlib import Path

# Virus scanners, indexers and our own readers hold a file for moments. These add up to about two seconds.
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8)
# Set in the tag of a symlink or a junction, but not in that of a file that OneDrive keeps.
_STANDS_FOR_ANOTHER_NAME = 0x20000000


def move_over(draft: Path, path: Path) -> None:
    """Like `draft.replace(path)`, which Windows refuses for as long as any program has `path` open."""
    if sys.platform != "win32":
        draft.replace(path)
        return
    for pause in (*_PAUSES, None):
        try:
            draft.replace(path)
            return
        except PermissionError as error:
            if pause is None:
                reason = "Another program holds it open, or it may not be replaced"
                raise PermissionError(error.errno, reason, str(path)) from error
            time.sleep(pause)


def is_link(entry: os.DirEntry[str] | Path) -> bool:
    """A symlink, or a junction, which Python takes for a plain folder."""
    if sys.platform != "win32":
        return entry.is_symlink()
    try:
        return bool(entry.stat(follow_symlinks=False).st_reparse_tag & _STANDS_FOR_ANOTHER_NAME)
    except OSError:
        return False
