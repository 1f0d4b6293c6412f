"""Turns a scope into the paths that the kernel lets one command list, read and write."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.access.paths import private_paths, real, within
from mcp_workflows.workspace.commands.toolchains import toolchain_paths
from mcp_workflows.workspace.git.checkouts import Checkout, find_checkout
from mcp_workflows.workspace.git.running import GitError, git_items

_DEVICES = tuple(Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "tty"))
# Process pools, as in test runners, keep their locks there.
_SHARED_MEMORY = Path("/dev/shm")
# Only with namespaces, where they are not the user's.
_TERMINALS = (Path("/dev/ptmx"), Path("/dev/pts"))


@dataclass(frozen=True)
class CommandGrants:
    """Each path stands for all that lies beneath it."""

    listable: frozenset[Path]
    readable: frozenset[Path]
    writable: frozenset[Path]
    # The same in fewer rules, for a system on which a later rule can take back a part of an earlier one.
    in_order: tuple[tuple[str, Path], ...] = ()


@dataclass(frozen=True)
class OwnFolders:
    """What a command needs of ours, at any access: scratch folders, caches and saved output."""

    readable: tuple[Path, ...]
    writable: tuple[Path, ...]


async def untracked_around(scope: Scope) -> dict[Path, set[Path]]:
    """For a workspace that is part of a checkout: that checkout's top, and what git does not track in it."""
    checkout = _checkout_of(scope.directory)
    if checkout is None or within(checkout.top, (*scope.roots, *scope.read_paths)):
        return {}
    try:
        names = await git_items(checkout.top, "ls-files", "--others", "--directory")
    except GitError:
        return {}
    others = (checkout.top / name for name in names)
    return {checkout.top: {path for path in others if not within(path, scope.roots)}}


def grants_of(
    scope: Scope, untracked: dict[Path, set[Path]], own: OwnFolders, *, namespaces: bool
) -> CommandGrants:
    private = private_paths(scope)
    opened = {*scope.roots, *scope.read_paths, *own.readable}
    for checkout in filter(None, map(_checkout_of, {scope.directory, *scope.roots})):
        opened.add(checkout.common_folder)
    opened = {path for path in opened if not within(path, private)}
    toolchains = [path for path in toolchain_paths(scope) if not within(path, private)]
    toolchains = list(_without(toolchains, {real(Path.home())}))
    wanted = {*own.writable, *_DEVICES}
    if scope.access is Access.WRITE:
        for folder in (*scope.command_write_paths, *scope.grants.write_paths):
            # Only what exists can be granted, and git removes a folder of branches when it packs them.
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
        wanted.update(scope.roots, scope.command_write_paths, scope.grants.write_paths)
    if namespaces:
        wanted.update(_TERMINALS)
    is_free = not any(within(path, [_SHARED_MEMORY]) for path in (*opened, *private, *own.writable))
    if sys.platform == "linux" and is_free and (namespaces or scope.access is Access.WRITE):
        wanted.add(_SHARED_MEMORY)
    wanted = {path for path in wanted if not within(path, private)}

    hidden = set(scope.hidden_from_commands)
    opened -= hidden
    inside_hidden = {path for path in (*opened, *toolchains) if within(path, hidden)} - hidden
    readable = set(_without((*opened, *toolchains), private | hidden))
    # `git status` and `git diff` read every tracked file, and the history gives those away in any case.
    for top, others in untracked.items():
        readable.update(_without([top], private | others))
    steps = (
        ("read", untracked.keys()),
        ("hide", {path for others in untracked.values() for path in others}),
        ("list", untracked.keys()),
        ("read", {*opened, *toolchains}),
        ("hide", hidden),
        ("read", inside_hidden),
        ("write", wanted),
        ("close", private),
    )
    return CommandGrants(
        frozenset({*opened, *untracked}),
        frozenset(readable),
        frozenset(_without(wanted, private)),
        tuple((kind, path) for kind, paths in steps for path in sorted(paths)),
    )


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
