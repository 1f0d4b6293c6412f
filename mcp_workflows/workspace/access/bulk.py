"""Folders that tools fill and can fill again. Nobody's work is in them, and they are too large to walk."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcp_workflows.domain.files import is_link

BULK_NAMES = frozenset({".git", "node_modules", "__pycache__", "site-packages", ".tox", ".nox", ".gradle"})
# Cargo, pytest, mypy, Ruff and uv leave CACHEDIR.TAG. The other files mark an environment.
_MARKS = frozenset({"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"})


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name. Empty for a bulk folder. Raises `OSError`."""
    if Path(folder).name in BULK_NAMES:
        return []
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return entries if _MARKS.isdisjoint(entry.name for entry in entries) else []


def is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not is_link(entry)


def files_below(folders: Iterable[Path], closed: Iterable[Path] = ()) -> Iterator[Path]:
    """Files and links outside bulk and the `closed` folders. The shallowest come first."""
    waiting, left_out = deque(folders), set(closed)
    while waiting:
        if (folder := waiting.popleft()) in left_out:
            continue
        try:
            entries = entries_of(folder)
        except OSError:
            continue
        waiting.extend(folder / entry.name for entry in entries if is_folder(entry))
        yield from (folder / entry.name for entry in entries if not is_folder(entry))
