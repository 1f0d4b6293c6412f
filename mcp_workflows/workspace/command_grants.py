"""Turns a scope into the paths that the kernel lets one command list, read and write."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.checkouts import Checkout, find_checkout
from mcp_workflows.workspace.git import GitError, git_records
from mcp_workflows.workspace.paths import private_paths, real, within
from mcp_workflows.workspace.toolchains import toolchain_paths

_DEVICES = tuple(Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "tty"))
# Process pools, as in test runners, keep their locks there.
_SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class CommandGrants:
    """Each path stands for all that lies beneath it."""

    listable: frozenset[Path]
    readable: frozenset[Path]
    writable: frozenset[Path]


async def untracked_around(scope: Scope) -> dict[Path, set[Path]]:
    """For a workspace that is part of a checkout: that checkout's top, and what git does not track in it."""
    checkout = _checkout_of(scope.directory)
    if checkout is None or within(checkout.top, (*scope.roots, *scope.read_paths)):
        return {}
    try:
        names = await git_records(checkout.top, "ls-files", "--others", "--directory")
    except GitError:
        return {}
    others = (checkout.top / name for name in names)
    return {checkout.top: {path for path in others if not within(path, scope.roots)}}


def grants_of(scope: Scope, scratch: Path, untracked: dict[Path, set[Path]]) -> CommandGrants:
    private = private_paths(scope)
    opened = {*scope.roots, *scope.read_paths}
    for checkout in filter(None, map(_checkout_of, {scope.directory, *scope.roots})):
        opened.add(checkout.common_folder)
    opened = {path for path in opened if not within(path, private)}
    toolchains = [path for path in toolchain_paths(scope) if not within(path, private)]
    readable = {*_without(opened, private), *_without(toolchains, {*private, real(Path.home())})}
    # `git status` and `git diff` read every tracked file, and the history gives those away in any case.
    for top, others in untracked.items():
        readable.update(_without([top], private | others))
    writable = {scratch, *_DEVICES}
    if scope.access is Access.WRITE:
        for folder in scope.command_write_paths:
            # Git removes a folder of branches when it packs them.
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        wanted = [path for path in (*scope.roots, *scope.command_write_paths) if not within(path, private)]
        writable.update(_without(wanted, private))
        if not any(within(path, [_SHARED_MEMORY]) for path in (*opened, *private)):
            writable.add(_SHARED_MEMORY)
    return CommandGrants(frozenset({*opened, *untracked}), frozenset(readable), frozenset(writable))


def _checkout_of(directory: Path) -> Checkout | None:
    checkout = find_checkout(directory)
    # A home folder under git is no project.
    return None if checkout is None or real(Path.home()).is_relative_to(checkout.top) else checkout


def _without(paths: Iterable[Path], hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only add, so a folder that holds something hidden is given entry by entry."""
    holders = {above for path in hidden for above in path.parents}
    pending = list(paths)
    while pending:
        path = pending.pop()
        if path in hidden:
            continue
        if path not in holders:
            yield path
            continue
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            pending.extend(Path(entry.path) for entry in entries if not entry.is_symlink())
