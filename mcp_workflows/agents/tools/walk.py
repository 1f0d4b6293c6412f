"""The files below a folder, in a fixed order, less what git would ignore and what is out of reach.

It yields regular files only, enters no symlinked folder, and needs neither git nor a repository.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from mcp_workflows.agents.tools.files import missing, open_regular
from mcp_workflows.agents.tools.globs import Glob, IgnoreFile
from mcp_workflows.agents.tools.tool import Context
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB
from mcp_workflows.workspace.paths import private_paths, readable

# Each ignore file with the folder that it governs, as a prefix of paths. The nearest comes first.
_Rules = tuple[tuple[str, IgnoreFile], ...]

_parsed = lru_cache(maxsize=256)(IgnoreFile)


@dataclass(frozen=True)
class Found:
    shown: str
    # What to open: for a symlink, its target. A folder only where the walk was cut at a depth.
    path: Path


def walk(
    context: Context, path: str, glob: str = "", *, ignored: bool = False, depth: int = 0
) -> Iterator[Found]:
    """With a `depth`, the folders at that depth come too, shown with a final slash."""
    top = readable(context.scope, path)
    if not top.exists():
        raise missing(top, path, context.scope)
    if not top.is_dir():
        yield Found(context.shown(top), top)
        return
    wanted = Glob(glob) if glob else None
    top_prefix = _prefix(top)
    shown_prefix = "" if top == context.scope.directory else f"{context.shown(top).rstrip('/')}/"
    private = {path.as_posix().casefold() for path in private_paths(context.scope)}
    stack = [(top, () if ignored else _inherited_rules(context, top), 1)]
    while stack:
        context.stop_if_abandoned()
        folder, rules, level = stack.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            if folder == top:
                raise
            continue
        if not ignored and any(entry.name in (".git", ".gitignore") for entry in entries):
            rules = _rules_in(folder, rules)
        prefix, folders = _prefix(folder), []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            target = folder / entry.name
            if (
                entry.name == ".git"
                or (prefix + entry.name).casefold() in private
                or _is_ignored(rules, prefix + entry.name, is_folder)
            ):
                continue
            if is_folder and level != depth:
                folders.append((target, rules, level + 1))
                continue
            below = (prefix + entry.name).removeprefix(top_prefix)
            # Agents write a glob from the folder that they named or from their own.
            if wanted and not wanted.matches(below, shown_prefix + below):
                continue
            if entry.is_symlink():
                try:
                    target = readable(context.scope, entry.path)
                    is_regular = target.is_file()
                except (Refusal, OSError):
                    continue
            else:
                is_regular = entry.is_file()
            if is_folder or is_regular:
                yield Found(shown_prefix + below + "/" * is_folder, target)
        stack += reversed(folders)


def _prefix(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _is_ignored(rules: _Rules, path: str, is_folder: bool) -> bool:
    for prefix, file in rules:
        if (verdict := file.ignores(path.removeprefix(prefix), is_folder=is_folder)) is not None:
            return verdict
    return False


def _rules_in(folder: Path, inherited: _Rules) -> _Rules:
    rules = () if os.path.lexists(folder / ".git") else inherited
    for name in (".git/info/exclude", ".gitignore"):
        try:
            with open_regular(folder / name) as file:
                text = file.read(MIB).decode("utf-8-sig", "surrogateescape")
        except (Refusal, OSError):
            continue
        rules = ((_prefix(folder), _parsed(text)), *rules)
    return rules


def _inherited_rules(context: Context, top: Path) -> _Rules:
    """The rules from the repository's top, or else the root's, down to the parent of `top`."""
    line = [top, *top.parents]
    tops = [folder for folder in line if os.path.lexists(folder / ".git")]
    first = (tops or [folder for folder in line if folder in context.scope.roots] or line)[0]
    rules: _Rules = ()
    for folder in reversed(line[: line.index(first)]):
        rules = _rules_in(folder.parent, rules)
        if _is_ignored(rules, folder.as_posix(), True):
            rules = ()  # whoever names an ignored folder wants to see inside it
    return rules
