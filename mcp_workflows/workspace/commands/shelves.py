"""Fills our caches with links to a part of one of the user's stores, or with copies of it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_workflows.workspace.access.paths import real

_whole_packages: set[Path] = set()


@dataclass(frozen=True)
class Shelf:
    """A part of a store."""

    source: Path
    # Where the shelf goes in our caches. With no destination, commands only read it where it is.
    destination: str = ""
    # "files" and "entries" are linked: each file at any depth, or each name at the top.
    # A "package" is linked as files are, and never changes.
    lent: Literal["files", "package", "entries", "copies"] = "files"


def lend(shelf: Shelf, caches: Path) -> None:
    """Adds what is missing. Commands write the caches, so no link in them is followed."""
    destination = Path(shelf.destination)
    if caches / destination in _whole_packages and (caches / destination).exists():
        return
    with _opened_below(caches, destination.parent) as folder:
        if shelf.source.is_dir():
            _lend_folder(str(real(shelf.source)), destination.name, folder, shelf.lent)
        else:
            _copy(str(shelf.source), destination.name, folder)
    if shelf.lent == "package":
        _whole_packages.add(caches / destination)


def link_below(caches: Path, destination: Path, target: Path) -> None:
    with _opened_below(caches, destination.parent) as folder, contextlib.suppress(FileExistsError):
        os.symlink(target, destination.name, dir_fd=folder)


def _lend_folder(source: str, name: str, parent: int, lent: str) -> None:
    with _opened(name, parent) as folder:
        theirs = {entry.name: entry for entry in os.scandir(source)}
        ours = {entry.name: entry.is_symlink() for entry in os.scandir(folder)}
        # The user has pruned the store since.
        for gone in (gone for gone in ours.keys() - theirs.keys() if ours[gone] and lent != "copies"):
            os.unlink(gone, dir_fd=folder)
        for entry in theirs.values():
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                if lent != "entries" and entry.is_dir(follow_symlinks=False):
                    # The sources from which uv has built a wheel are large, and the wheel is enough.
                    if lent != "copies" or entry.name != "src":
                        _lend_folder(entry.path, entry.name, folder, lent)
                elif lent == "copies" and not entry.is_symlink():
                    # A new lock file in place of one that is held would let two programs in.
                    if not entry.name.endswith(".lock"):
                        _copy(entry.path, entry.name, folder)
                elif entry.name not in ours and not (lent == "entries" and entry.name.startswith(".")):
                    target = os.readlink(entry.path) if lent == "copies" else entry.path  # noqa: PTH115
                    os.symlink(target, entry.name, dir_fd=folder)


def _copy(source: str, name: str, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.lstat(name, dir_fd=folder).st_mtime_ns >= os.lstat(source).st_mtime_ns:
            return
    draft = f".{os.urandom(8).hex()}"
    made = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(made, "wb") as copy, Path(source).open("rb") as original:
        shutil.copyfileobj(original, copy)
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


@contextlib.contextmanager
def _opened_below(top: Path, way: Path) -> Iterator[int]:
    with contextlib.ExitStack() as opened:
        folder = os.open(top, os.O_RDONLY)
        opened.callback(os.close, folder)
        for step in way.parts:
            folder = opened.enter_context(_opened(step, folder))
        yield folder


@contextlib.contextmanager
def _opened(name: str, parent: int) -> Iterator[int]:
    """Makes the folder if need be."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
