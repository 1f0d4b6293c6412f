"""Which paths the file tools may touch. A path is judged by where it really leads."""

import os
from collections.abc import Iterable
from pathlib import Path

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.protected import is_protected

NEEDS_WRITE = 'access: "write"'
NEEDS_FULL = 'access: "full"'
NEEDS_READ_PATH = "read_paths in config.toml"
NEEDS_WORKSPACE = "workspaces in config.toml"
NEVER_ALLOWED = "none: the config and runs of mcp-workflows are closed to agents"


class OutOfReach(Refusal):
    def __init__(self, message: str, denial: Denial) -> None:
        super().__init__(message)
        self.denial = denial


def readable(scope: Scope, path: str) -> Path:
    target = _locate(scope, path, "read")
    if scope.access is not Access.FULL and not within(target, (*scope.roots, *scope.read_paths)):
        raise _refusal("read", target, f"it is outside the workspace ({scope.directory})", NEEDS_READ_PATH)
    return target


def writable(scope: Scope, path: str) -> Path:
    target = _locate(scope, path, "write")
    if scope.access is Access.FULL:
        return target
    if not within(target, scope.roots):
        raise _refusal("write", target, f"it is outside the workspace ({scope.directory})", NEEDS_WORKSPACE)
    if scope.access is Access.READ:
        raise _refusal("write", target, "this agent has read access only", NEEDS_WRITE)
    # By both names, as `.claude` may itself be a link to a folder with a harmless name.
    if any(is_protected(name, scope) for name in (target, Path(os.path.normpath(scope.directory / path)))):
        raise _refusal(
            "write", target, "git's own files and the assistants' settings are protected", NEEDS_FULL
        )
    return target


def within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def real(path: Path | str) -> Path:
    """Like `Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def private_paths(scope: Scope) -> set[Path]:
    """A config file is often a link into a folder of dotfiles, and both ends count."""
    return {*scope.private, *map(real, scope.private)}


def is_private(path: Path, scope: Scope) -> bool:
    # Many file systems ignore case.
    return within(Path(str(path).casefold()), (Path(str(own).casefold()) for own in private_paths(scope)))


def _locate(scope: Scope, path: str, verb: str) -> Path:
    try:
        target = real(scope.directory / os.path.expanduser(path))  # noqa: PTH111 - `~name` may be a file
    except ValueError:
        raise Refusal(f"Cannot {verb} {path!r}: it holds a character that no file name can.") from None
    # At a loop of links, resolving gives up and leaves later links in the path.
    if any(map(os.path.islink, (target, *target.parents))):
        raise Refusal(f"Cannot {verb} {path}: its links form a loop.")
    if is_private(target, scope):
        raise _refusal(verb, target, "it belongs to mcp-workflows itself", NEVER_ALLOWED)
    return target


def _refusal(verb: str, target: Path, reason: str, setting: str) -> OutOfReach:
    return OutOfReach(f"Cannot {verb} {target}: {reason}.", Denial(f"{verb} {target}", setting))
