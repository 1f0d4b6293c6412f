"""Files that make git or an assistant run code later, outside any confinement, or that instruct one.

The file tools refuse them. Commands are kept from them where the system can do that, and `watching`
compares them before and after each command in any case.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access.asking_git import ask_names, configured_path
from mcp_workflows.workspace.access.git_config import config_state
from mcp_workflows.workspace.access.name_search import named_below
from mcp_workflows.workspace.access.project_folders import project_folders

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
NAMING_SCRIPTS = ("settings.json", "settings.local.json", "config.toml", "hooks.json", "mcp.json")
_SCRIPT = re.compile(rf"(?<![\w.])(?:{_ANY_ASSISTANT})(?:/\w[\w.-]*)+\.(?:sh|bash|py|[cm]?js|ts|rb|ps1)\b")
_GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")
_MAX_SETTINGS_BYTES = 1 << 20
# These files are ordinary work where git tracks them. Where git ignores them, no diff would show a change.
_INSTRUCTIONS = frozenset(
    (
        *("agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"),
        *(".cursorrules", ".windsurfrules", "copilot-instructions.md"),
    )
)
_SEARCHED = frozenset({".git", *_ASSISTANTS, *(name.partition("/")[0] for name in _SETTINGS), *_INSTRUCTIONS})
_HOOKS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "pre-merge-commit", "post-merge"),
    *(
        "pre-rebase",
        "post-rewrite",
        "post-checkout",
        "pre-push",
        "reference-transaction",
        "post-index-change",
    ),
)


class Survey(NamedTuple):
    # What is protected, and a command in the scope could otherwise write. Some do not exist.
    paths: list[Path]
    assistant_folders: list[Path]
    # Tests and builds make and remove these: nested repositories, and instructions in ignored folders.
    only_watched: list[Path]
    # All instruction files, whether they are protected or not.
    instruction_files: list[Path]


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
    if is_instruction_file(path) and any(_ignored([path], root) for root in scope.roots):
        return True
    # Any protected file may be a link to a file with a harmless name.
    found = survey(scope)
    for folder in map(_real, found.assistant_folders):
        if folder in path.parents and _plain_name(path.relative_to(folder).parts[0]) in _LOADED_FOLDED:
            return True
    return any(path.is_relative_to(_real(each)) for each in found.paths)


def is_instruction_file(path: Path) -> bool:
    return _plain_name(path.name) in _INSTRUCTIONS


def protected_paths(scope: Scope) -> list[Path]:
    return survey(scope).paths


def survey(scope: Scope) -> Survey:
    """It looks at every folder of the workspace, so one survey should answer all questions of a moment."""
    deeper, projects = _found(scope), _project_folders(scope)
    assistants = [path for path in scope.granted.write_paths if path.name in _ASSISTANTS]
    assistants += [folder / name for folder in projects for name in _ASSISTANTS]
    assistants = list(
        dict.fromkeys([*assistants, *(at for at in deeper if at.name.casefold() in _ASSISTANTS)])
    )
    paths = [folder / name for folder in projects for name in _SETTINGS]
    paths += [path.parent / name for path in deeper for name in _SETTINGS if name.split("/")[0] == path.name]
    paths += [path for folder in assistants for path in _loaded_from(folder)]
    paths += _git_controls(scope, projects)
    watched = [path / name for path in deeper if path.name == ".git" for name in _GIT_CONTROLS]
    instructions = list(filter(is_instruction_file, deeper))
    for root in scope.roots:
        paths += _hooks_of(root)
        ignored = _ignored(instructions, root)
        ignored_folders = _ignored([file.parent for file in ignored if file.parent != root], root)
        for file in ignored:
            (watched if file.parent in ignored_folders else paths).append(file)
    return Survey(list(dict.fromkeys(paths)), assistants, watched, instructions)


def _git_controls(scope: Scope, projects: list[Path]) -> Iterator[Path]:
    git_folders = [folder for folder in scope.command_write_paths if folder.parent.name == "worktrees"]
    for folder in projects:
        git_folder = folder if folder.name == ".git" else folder / ".git"
        if os.path.isdir(git_folder):  # noqa: PTH112
            git_folders += [git_folder, *_submodule_folders(git_folder)]
        elif os.path.lexists(git_folder):
            yield git_folder
    yield from (folder / name for folder in git_folders for name in _GIT_CONTROLS)


def _found(scope: Scope) -> list[Path]:
    ours = [*scope.private, *(path.parent for path in (scope.scratch, scope.caches) if path)]
    ours += [path.with_name("worktrees") for path in scope.private if path.name == "runs"]
    return [path for root in scope.roots for path in named_below(root, _SEARCHED, ours)]


def _ignored(files: list[Path], root: Path) -> tuple[Path, ...]:
    inside = tuple(file for file in files if file.is_relative_to(root))
    if not inside or not (top := _top_of(root)):
        return ()
    rules = {
        folder / ".gitignore" for file in inside for folder in file.parents if folder.is_relative_to(top)
    }
    return _ask_ignored(
        top, inside, _stamps(top, *sorted(rules), top / ".git/info/exclude", top / ".git/index")
    )


@lru_cache(maxsize=64)
def _ask_ignored(top: Path, files: tuple[Path, ...], stamps: object) -> tuple[Path, ...]:
    # Git gives up on all names at the first that lies in a submodule.
    by_top: dict[Path, list[str]] = {}
    for file in files:
        own = next((each for each in file.parents if os.path.lexists(each / ".git")), top)
        by_top.setdefault(own, []).append(f"./{file.relative_to(own).as_posix()}")
    return tuple(
        own / name
        for own, names in by_top.items()
        for name in ask_names(own, "check-ignore", "--stdin", given=names) or ()
    )


def _hooks_of(root: Path) -> list[Path]:
    """What `core.hooksPath` names."""
    if not (top := _top_of(root)) or not (named := _hooks_path(top)):
        return []
    folder = Path(os.path.normpath(top / named))
    if root.is_relative_to(folder):
        return [folder / name for name in _HOOKS]
    # Husky's own hooks, in `_`, run the project's, which lie beside that folder.
    return [folder.parent if folder.name == "_" and folder.parent != root else folder] * (
        top in folder.parents
    )


def _hooks_path(top: Path) -> str | None:
    # All worktrees of a repository share the answer, unless their config differs.
    asked = _answer_for(config_state(top) or (top, _stamps(top)))
    if not asked:
        asked.append(configured_path(top, "core.hooksPath"))
    return asked[0]


@lru_cache(maxsize=64)
def _answer_for(config: object) -> list[str | None]:
    return []


def _top_of(root: Path) -> Path | None:
    top = project_folders(root)[-1]
    return top if os.path.lexists(top / ".git") else None


def _stamps(top: Path, *more: Path) -> tuple[object, ...]:
    """A value that differs once git's config, or a file of `more`, has changed."""
    stamps: list[object] = []
    for file in (top / ".git/config", Path.home() / ".gitconfig", Path.home() / ".config/git/config", *more):
        with suppress(OSError):
            stamps.append((file, (status := file.stat()).st_ctime_ns, status.st_size))
    return tuple(stamps)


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
        if entry.name in NAMING_SCRIPTS:
            yield from (assistant_folder.parent / script for script in _SCRIPT.findall(_small_text(entry)))


def _small_text(file: Path) -> str:
    try:
        is_small = file.is_file() and file.stat().st_size <= _MAX_SETTINGS_BYTES
        return file.read_text(encoding="utf-8", errors="replace") if is_small else ""
    except OSError:
        return ""


def _submodule_folders(git_folder: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:
            subfolders[:] = ["modules"]
            yield Path(folder)
