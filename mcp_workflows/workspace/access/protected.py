"""Files that make git or an assistant run code later, outside any confinement, or that instruct one.

The file tools refuse them. Commands are kept from them where the system can do that, and they are compared
before and after each command in any case.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from mcp_workflows.domain.access import Scope

_SETTINGS = (".mcp.json", ".vscode/mcp.json", "opencode.json", "opencode.jsonc")
_ASSISTANTS = (".agents", ".claude", ".codex", ".cursor", ".gemini", ".opencode", ".pi")
# What is protected directly in an assistant's folder. The rest, such as notes and plans, is ordinary.
_LOADED = (
    *("settings.json", "settings.local.json", "config.toml", "config.json", "mcp.json", "hooks.json"),
    *("opencode.json", "opencode.jsonc", "cli.json", "environment.json", "worktrees.json", "launch.json"),
    *("package.json", "scheduled_tasks.json", "sandbox.Dockerfile", "sandbox.bashrc", ".env"),
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md", "SYSTEM.md", "APPEND_SYSTEM.md"),
    *("hooks", "plugin", "plugins", "extensions", "tool", "tools", "workflows", "node_modules", "npm", "git"),
    *("agent", "agents", "command", "commands", "skill", "skills", "mode", "modes", "rules", "policies"),
    *("prompts", "output-styles", "agent-memory", "agent-memory-local"),
)
_LOADED_FOLDED = frozenset(map(str.casefold, _LOADED))
_ANY_ASSISTANT, _ANY_LOADED = ("|".join(names).replace(".", r"\.") for names in (_ASSISTANTS, _LOADED))
# For macOS, which can refuse a name before it exists.
LOADED_PATTERN = f"/({_ANY_ASSISTANT})/({_ANY_LOADED})(/|$)"
# A hook or a server may be a script anywhere in those folders.
_NAMING_SCRIPTS = ("settings.json", "settings.local.json", "config.toml", "hooks.json", "mcp.json")
_SCRIPT = re.compile(rf"(?<![\w.])(?:{_ANY_ASSISTANT})(?:/\w[\w.-]*)+\.(?:sh|bash|py|[cm]?js|ts|rb|ps1)\b")
_GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")
# Too large to read twice for each command.
_BULK_FOLDERS = {"node_modules", "__pycache__"}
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
    inside = inside or [
        path.relative_to(at.parent) for at in scope.granted.write_paths if path.is_relative_to(at)
    ]
    if not inside:
        return False
    parts = list(map(_plain_name, min(inside, key=lambda found: len(found.parts)).parts))
    if any(f"/{name}/" in f"/{'/'.join(parts)}/" for name in (".git", *_SETTINGS)):
        return True
    if any(outer in _ASSISTANTS and inner in _LOADED_FOLDED for outer, inner in pairwise(parts)):
        return True
    # Any of them may be a link to a place with a harmless name.
    for folder in map(_real, assistant_folders(scope)):
        if folder in path.parents and _plain_name(path.relative_to(folder).parts[0]) in _LOADED_FOLDED:
            return True
    return any(path.is_relative_to(_real(each)) for each in protected_paths(scope))


def assistant_folders(scope: Scope) -> list[Path]:
    granted = [path for path in scope.granted.write_paths if path.name in _ASSISTANTS]
    return [*granted, *(folder / name for folder in _project_folders(scope) for name in _ASSISTANTS)]


def protected_paths(scope: Scope) -> list[Path]:
    """Those that a command in this scope could otherwise write. Some do not exist."""
    found: list[Path] = []
    git_folders = [folder for folder in scope.command_write_paths if folder.parent.name == "worktrees"]
    for folder in _project_folders(scope):
        found += [folder / name for name in _SETTINGS]
        git_folder = folder if folder.name == ".git" else folder / ".git"
        if os.path.isdir(git_folder):  # noqa: PTH112
            git_folders += [git_folder, *_submodule_folders(git_folder)]
        elif os.path.lexists(git_folder):
            found.append(git_folder)
    for folder in assistant_folders(scope):
        found += _loaded_from(folder)
    return found + [folder / name for folder in git_folders for name in _GIT_CONTROLS]


def snapshot(scope: Scope) -> Snapshot:
    files = (file for path in protected_paths(scope) for file in _files(path))
    links = filter(os.path.islink, assistant_folders(scope))
    return {file: state for file in (*files, *links) if (state := _state(file))}


def changed_since(before: Snapshot, scope: Scope) -> list[Path]:
    after = snapshot(scope)
    changed = (path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    return sorted(path for path in changed if path in before or not _is_plain_config(path))


def _plain_name(name: str) -> str:
    """Many file systems ignore case. Windows also ignores a stream's name, and final dots and spaces."""
    return name.casefold().partition(":")[0].rstrip(". ")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _project_folders(scope: Scope) -> list[Path]:
    way_up = (scope.directory, *scope.directory.parents)
    inside = (folder for folder in way_up if any(map(folder.is_relative_to, scope.roots)))
    return sorted({*scope.roots, *inside, *scope.granted.write_paths})


def _loaded_from(assistant_folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(assistant_folder.iterdir())
    except OSError:
        return
    for entry in entries:
        if entry.name.casefold() in _LOADED_FOLDED:
            yield entry
        if entry.name in _NAMING_SCRIPTS:
            yield from (assistant_folder.parent / script for script in _SCRIPT.findall(_small_text(entry)))


def _small_text(file: Path) -> str:
    try:
        is_small = file.is_file() and file.stat().st_size <= _MAX_HASHED_BYTES
        return file.read_text(encoding="utf-8", errors="replace") if is_small else ""
    except OSError:
        return ""


def _submodule_folders(git_folder: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:
            subfolders[:] = ["modules"]
            yield Path(folder)


def _files(path: Path) -> Iterator[Path]:
    yield path
    if path.name in _BULK_FOLDERS:
        return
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
