"""The temporary folder of one call. It is locked while in use, to tell it from one that a kill left."""

import contextlib
import functools
import os
import sys
import tempfile
import time
from pathlib import Path

from mcp_workflows.workspace.access.layers import namespaces_available
from mcp_workflows.workspace.access.paths import TMP, real
from mcp_workflows.workspace.commands.caches import remove_folder

_PREFIX = "mcp-workflows-"
_PARTS = ("tmp", "home", "output")
# Commands may have another folder at /tmp.
_BESIDE_TMP = Path("/var/tmp")
# A unix socket's path has 104 bytes on macOS. We add 27 bytes to the parent's path, and Python's
# multiprocessing adds 32.
_MAX_PARENT_BYTES = 40
# A younger folder may be about to get its lock.
_SETTLED_SECONDS = 3600


def make_call_folder(cleanup: contextlib.ExitStack) -> Path:
    """A new one, which goes when `cleanup` is closed."""
    parent = real(tempfile.gettempdir())
    is_awkward = len(os.fsencode(parent)) > _MAX_PARENT_BYTES or " " in str(parent)
    if is_awkward and sys.platform != "win32" and os.access(TMP, os.W_OK):
        parent = real(TMP)
    if parent.is_relative_to(TMP) and os.access(_BESIDE_TMP, os.W_OK) and namespaces_available():
        parent = real(_BESIDE_TMP)
    _remove_abandoned_once(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    cleanup.callback(remove_folder, folder)
    _lock(folder, cleanup)
    for name in _PARTS:
        (folder / name).mkdir()
    return folder


def remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}????????"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as locks:
            status = folder.lstat()
            is_ours = sys.platform != "win32" and status.st_uid == os.getuid() and not folder.is_symlink()
            is_settled = time.time() - status.st_mtime > _SETTLED_SECONDS
            if (
                is_ours
                and is_settled
                and all((folder / name).is_dir() for name in _PARTS)
                and _lock(folder, locks)
            ):
                remove_folder(folder)


_remove_abandoned_once = functools.cache(remove_abandoned)


def _lock(folder: Path, until: contextlib.ExitStack) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    until.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # It is in use, or this file system has no locks.
        return False
    return True
