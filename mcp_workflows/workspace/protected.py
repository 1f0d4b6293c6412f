"""Files that make git or an assistant run code later, outside any confinement.

The file tools refuse them. Landlock cannot leave out a part of a folder, so for commands they are
compared before and after.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from mcp_workflows.domain.access import Scope

_SETTINGS = (
    ".mcp.json",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".opencode",
    ".pi",
    ".vscode/mcp.json",
    "opencode.json",
    "opencode.jsonc",
)
_GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")
# Assistants keep whole checkouts and packages beside their settings.
_BULK_FOLDERS = {"worktrees", "node_modules", "__pycache__"}
_MAX_HASHED_BYTES = 1 << 20
# All that `git init` and setting an identity leave in a new repository's config.
_PLAIN_CONFIG = re.compile(
    rb"(?:\s*(?:\[core\]|\[user\]|(?:name|email) = [^\n\\]*|(?:repositoryformatversion|filemode|bare"
    rb"|logallrefupdates|ignorecase|precomposeunicode|symlinks) = \w+)\n)*"
)

Snapshot = dict[Path, tuple[object, ...]]


def is_protected(path: Path, scope: Scope) -> bool:
    # From the innermost root, since a workspace may itself lie under `.claude`.
    inside = [path.relative_to(root) for root in scope.roots if path.is_relative_to(root)]
    if not inside:
        return False
    # Many file systems ignore case, and Windows ignores dots and spaces at the end of a name.
    parts = [part.casefold().rstrip(". ") for part in min(inside, key=lambda found: len(found.parts)).parts]
    if any(f"/{name}/" in f"/{'/'.join(parts)}/" for name in (".git", *_SETTINGS)):
        return True
    linked = (folder / name for folder in _project_folders(scope) for name in (*_SETTINGS, ".git/hooks"))
    return any(os.path.islink(link) and path.is_relative_to(os.path.realpath(link)) for link in linked)  # noqa: PTH114


def snapshot(scope: Scope) -> Snapshot:
    """The state of the protected files that a command in this scope could write."""
    watched: list[Path] = []
    git_folders = [folder for folder in scope.command_write_paths if folder.parent.name == "worktrees"]
    for folder in _project_folders(scope):
        watched += [folder / name for name in _SETTINGS]
        if os.path.isdir(folder / ".git"):  # noqa: PTH112
            git_folders += [folder / ".git", *_submodule_folders(folder / ".git")]
        else:
            watched.append(folder / ".git")
    watched += [folder / name for folder in git_folders for name in _GIT_CONTROLS]
    return {file: state for path in watched for file in _files(path) if (state := _state(file))}


def changed_since(before: Snapshot, scope: Scope) -> list[Path]:
    after = snapshot(scope)
    changed = (path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    return sorted(path for path in changed if path in before or not _is_plain_config(path))


def _project_folders(scope: Scope) -> set[Path]:
    way_up = (scope.directory, *scope.directory.parents)
    return {*scope.roots, *(folder for folder in way_up if any(map(folder.is_relative_to, scope.roots)))}


def _submodule_folders(git_folder: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:
            subfolders[:] = ["modules"]
            yield Path(folder)


def _files(path: Path) -> Iterator[Path]:
    yield path
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = set(subfolders) - _BULK_FOLDERS
        yield from (Path(folder, name) for name in (*subfolders, *files) if not name.endswith(".sample"))


def _state(path: Path) -> tuple[object, ...]:
    """What a file holds and where it leads; empty for a plain folder or for nothing at all."""
    state: tuple[object, ...] = ()
    try:
        if path.is_symlink():
            state = (path.readlink(),)
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return state
        # By content, so that a tool may write the same settings again.
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_HASHED_BYTES:
            return (*state, status.st_mode, hashlib.sha256(path.read_bytes()).digest())
        return (*state, status.st_mode, status.st_size, status.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return state
    except OSError as error:
        return (*state, error.errno)


def _is_plain_config(path: Path) -> bool:
    try:
        is_small_file = path.match(".git/config") and path.is_file() and path.stat().st_size < 1024
        return is_small_file and bool(_PLAIN_CONFIG.fullmatch(path.read_bytes()))
    except OSError:
        return False
