"""The files below a folder, in a fixed order, except what git would ignore and what is out of reach.

It yields regular files only, enters no symlinked folder, and works without git or a repository.
It works on plain strings and on a folder at a time, which keeps it near the speed of ripgrep's own walk.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from mcp_workflows.agents.tools.files import missing, open_regular
from mcp_workflows.agents.tools.globs import Glob, IgnoreFile, joined
from mcp_workflows.agents.tools.tool import Context
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.files import is_link
from mcp_workflows.domain.limits import MIB
from mcp_workflows.workspace.access.asking_git import global_ignore_file
from mcp_workflows.workspace.access.paths import private_paths, readable, real
from mcp_workflows.workspace.git.checkouts import checkout_at

# A file as the agent sees it, and what to open: for a symlink, its target.
Found = tuple[str, str]
# Each ignore file with the folder that it governs, as a prefix of paths. The nearest comes last.
_Rules = tuple[tuple[str, IgnoreFile], ...]

_parsed = lru_cache(maxsize=256)(IgnoreFile)


def walk(
    context: Context, path: str, glob: str = "", *, ignored: bool = False, depth: int = 0
) -> Iterator[list[Found]]:
    """A list for each folder. With a `depth`, the folders at that depth come too, with a final slash."""
    top = readable(context.scope, path)
    if not top.exists():
        raise missing(top, path, context.scope)
    if not top.is_dir():
        yield [(context.shown(top), str(top))]
        return
    wanted = Glob(_below(glob, top, context.scope.directory)) if glob else None
    shown_prefix = "" if top == context.scope.directory else f"{context.shown(top).rstrip('/')}/"
    private: dict[str, set[str]] = {}
    for own in private_paths(context.scope):
        private.setdefault(_prefix(own.parent).casefold(), set()).add(own.name.casefold())
    # A worktree's `node_modules` may be an empty folder on which only commands see the main checkout's.
    overlays = context.scope.mounts.overlays if context.scope.mounts else ()
    borrowed = {_prefix(overlay.mount_point): _prefix(overlay.main) for overlay in overlays}
    stack = [(_prefix(top), "", () if ignored else _inherited_rules(context, top), 1)]
    while stack:
        prefix, below, rules, level = stack.pop()
        prefix, shown = borrowed.get(prefix, prefix), shown_prefix + below
        try:
            names, folders, others = _entries(prefix)
        except OSError:
            if not below:
                raise
            continue
        left_out = {".git"}
        if not ignored:
            text = joined(names)
            if "/.git/" in text or "/.gitignore/" in text:
                rules = _rules_in(Path(prefix), rules)
            left_out.update(_ignored(rules, prefix, text, folders))
        if closed := private.get(prefix.casefold()):
            left_out.update(name for name in names if name.casefold() in closed)
        if level != depth:
            for name in sorted(folders - left_out, reverse=True):
                stack.append((f"{prefix}{name}/", f"{below}{name}/", rules, level + 1))
            left_out |= folders
        names = sorted(set(names) - left_out)
        if wanted:
            # Agents write a glob from the folder that they named or from their own.
            names = wanted.among(names, {below, shown})
        if others or level == depth:
            targets = (
                (name, _target(context, prefix + name) if name in others else prefix + name) for name in names
            )
            yield [(shown + name + "/" * (name in folders), target) for name, target in targets if target]
        else:
            yield [(shown + name, prefix + name) for name in names]


def _entries(folder: str) -> tuple[list[str], set[str], set[str]]:
    """All names, those of folders, and those of what is neither a folder nor a regular file."""
    entries = list(os.scandir(folder))
    rest = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
    folders = {entry.name for entry in rest if entry.is_dir(follow_symlinks=False) and not is_link(entry)}
    return [entry.name for entry in entries], folders, {entry.name for entry in rest} - folders


def _target(context: Context, link: str) -> str | None:
    try:
        target = readable(context.scope, link)
        return str(target) if target.is_file() else None
    except (Refusal, OSError):
        return None


def _below(glob: str, *folders: Path) -> str:
    """A glob that starts with the full path of one of the folders, without it."""
    if ".." in glob.removeprefix("!").split("/"):
        raise Refusal("A glob picks files below path, so it cannot hold '..'. Give the folder as path.")
    starts = "|".join(re.escape(_prefix(folder)) for folder in folders)
    return re.sub(f"^(!?)(?:{starts})", r"\1/", glob)


def _prefix(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _ignored(rules: _Rules, prefix: str, names: str, folders: set[str]) -> list[str]:
    verdicts: dict[str, bool] = {}
    for top, file in rules:
        verdicts.update(file.verdicts(prefix.removeprefix(top), names, folders))
    return [name for name, ignores in verdicts.items() if ignores]


def _rules_in(folder: Path, inherited: _Rules) -> _Rules:
    is_repository = os.path.lexists(folder / ".git")
    rules = () if is_repository else inherited
    of_repository = [real(global_ignore_file(folder)), _exclude_file(folder)] if is_repository else []
    for path in (*of_repository, folder / ".gitignore"):
        try:
            with open_regular(path) as file:
                text = file.read(MIB).decode("utf-8-sig", "surrogateescape")
        except (Refusal, OSError):
            continue
        rules = (*rules, (_prefix(folder), _parsed(text)))
    return rules


def _exclude_file(top: Path) -> Path:
    checkout = checkout_at(top)
    return (checkout.common_folder if checkout else top / ".git") / "info/exclude"


def _inherited_rules(context: Context, top: Path) -> _Rules:
    """The rules from the repository's top, or else the root's, down to the parent of `top`."""
    line = [top, *top.parents]
    tops = [folder for folder in line if os.path.lexists(folder / ".git")]
    first = (tops or [folder for folder in line if folder in context.scope.roots] or line)[0]
    rules: _Rules = ()
    for folder in reversed(line[: line.index(first)]):
        rules = _rules_in(folder.parent, rules)
        if _ignored(rules, _prefix(folder.parent), joined([folder.name]), {folder.name}):
            rules = ()  # whoever names an ignored folder wants to see inside it
    return rules
