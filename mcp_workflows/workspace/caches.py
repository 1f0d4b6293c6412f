"""Build caches of our own for each project, so that confined commands never write the user's."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
from pathlib import Path

from mcp_workflows.config.home import Home


@functools.lru_cache(maxsize=64)
def caches_of(home: Home, project: Path) -> Path:
    return home.caches / _name_for(project)


def cache_folders(home: Home) -> list[Path]:
    """One for each project that has caches."""
    return sorted(home.caches.glob("*"))


def remove_folder(folder: Path) -> None:
    """Removes what commands have filled, as far as it can. Go makes its folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_symlink() or not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _name_for(folder: Path) -> str:
    readable = re.sub(r"[^\w.-]", "_", folder.name, flags=re.ASCII)[:40]
    return f"{readable}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
