"""Finds a checkout's git folders without running git, and without trusting what a command could write."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.workspace.access.paths import real


@dataclass(frozen=True)
class Checkout:
    top: Path
    # Holds this checkout's HEAD and index.
    git_folder: Path
    # Holds the objects, branches, config and hooks. The same folder, except in a linked worktree.
    common_folder: Path


def support_folder(top: Path) -> Path:
    """What we keep about a worktree of ours. It lies beside it, where confined commands cannot write."""
    return top.with_name(f".{top.name}.support")


def git_folder_alias(top: Path) -> Path:
    """A path to the repository's git folder that also works where the worktree is mounted over the project.

    There the git folder is mounted at this path. Elsewhere it is a folder of links.
    """
    return support_folder(top) / "repository"


def link_git_folder(checkout: Checkout) -> None:
    alias = git_folder_alias(checkout.top)
    alias.mkdir(parents=True, exist_ok=True)
    # Git may make these at any time.
    for name in {
        *(entry.name for entry in checkout.common_folder.iterdir()),
        "packed-refs",
        "shallow",
        "logs",
    }:
        with contextlib.suppress(FileExistsError):
            (alias / name).symlink_to(checkout.common_folder / name)


def find_checkout(directory: Path) -> Checkout | None:
    tops = (folder for folder in (directory, *directory.parents) if os.path.lexists(folder / ".git"))
    return next(map(checkout_at, tops), None)


def checkout_at(top: Path) -> Checkout | None:
    """A `.git` file counts only if the folder that it names belongs to it."""
    entry = top / ".git"
    if _is_git_folder(entry):
        return Checkout(top, entry, entry)
    named = pointer_in(entry)
    if named is None:
        return None
    if pointer_in(named / "gitdir") == entry and _is_git_folder(named.parent.parent):
        return Checkout(top, named, named.parent.parent)
    outer = find_checkout(top.parent) if top != top.parent else None
    if outer and named.is_relative_to(outer.git_folder / "modules") and _is_git_folder(named):
        return Checkout(top, named, named)
    return None


def pointer_in(file: Path) -> Path | None:
    """The path that one of git's one-line files names."""
    try:
        if not file.is_file():
            return None
        return real(file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n"))
    except (OSError, ValueError):
        return None


def _is_git_folder(folder: Path) -> bool:
    return all(os.path.lexists(folder / name) for name in ("HEAD", "objects", "refs"))
