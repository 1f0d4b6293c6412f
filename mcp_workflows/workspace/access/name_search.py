"""Finds files and folders of certain names at any depth, again and again, as around each command.

Only a folder that has changed is listed again, so a later search costs one `stat` for each folder.
"""

import os
import time
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mcp_workflows.workspace.access.bulk import BULK_NAMES, is_folder

# A second change within one tick of the file system's clock leaves a folder's time as it was.
_TICK_NS = 2 * 10**9


class _Listing(NamedTuple):
    changed_at: int | None
    folders: list[str]
    found: list[str]


def named_below(root: Path, names: frozenset[str], closed: Collection[Path]) -> list[Path]:
    """`names` are in lower case. Installed packages, other worktrees and `closed` are not entered."""
    listings, left_out = _listings(root, names), set(map(str, closed))
    found: list[str] = []
    waiting = [str(root)]
    while waiting:
        if (folder := waiting.pop()) in left_out:
            continue
        try:
            changed_at = os.lstat(folder).st_ctime_ns if os.name != "nt" else None
            listing = listings.get(folder)
            if listing is None or changed_at is None or listing.changed_at != changed_at:
                listing = listings[folder] = _listed(folder, names, changed_at, is_root=folder == str(root))
        except OSError:
            continue
        waiting += listing.folders
        found += listing.found
    return sorted(map(Path, found))


@lru_cache(maxsize=64)
def _listings(root: Path, names: frozenset[str]) -> dict[str, _Listing]:
    return {}


def _listed(folder: str, names: frozenset[str], changed_at: int | None, *, is_root: bool) -> _Listing:
    if changed_at and time.time_ns() - changed_at < _TICK_NS:
        changed_at = None
    entries = list(os.scandir(folder))
    if not is_root and any(entry.name == ".git" and _is_worktree_link(entry) for entry in entries):
        entries = []
    return _Listing(
        changed_at,
        [entry.path for entry in entries if is_folder(entry) and entry.name not in BULK_NAMES],
        [entry.path for entry in entries if entry.name.casefold() in names],
    )


def _is_worktree_link(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file(follow_symlinks=False) or entry.stat().st_size > 4096:
        return False
    named = (
        Path(entry.path).parent / os.fsdecode(Path(entry.path).read_bytes()).removeprefix("gitdir:").strip()
    )
    return os.path.isfile(named / "commondir")  # noqa: PTH113 - it never raises
