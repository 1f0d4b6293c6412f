"""Notices a check that does less on a commit than in the user's checkout, which also holds ignored files.

Without a compiled extension, say, its tests are skipped, and a gate would pass work that breaks it.
"""

import itertools
from collections.abc import Hashable
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

import anyio

from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.checks.results import Results
from mcp_workflows.workspace.checks.runner import CheckOrder
from mcp_workflows.workspace.checks.subject import Checker, Subject
from mcp_workflows.workspace.git.running import git_items
from mcp_workflows.workspace.git.uncommitted import commit_working_tree, own_paths
from mcp_workflows.workspace.worktrees.dependencies import offer_of

_LEFTOVERS = (".*", "__pycache__", "*.pyc", "*.log", "htmlcov", "coverage*", "junit*.xml", "*~")
_COMPILED = (".so", ".pyd", ".node", ".dylib", ".dll", ".wasm")
_MAX_NAMED = 3
_MAX_FILES = 20_000
_MAX_BYTES = 1 << 30


class MissingBuilds:
    """Looks once in a run for each check."""

    def __init__(self) -> None:
        self._looking = anyio.Lock()
        self._found: dict[Hashable, str] = {}

    async def complaint(self, checker: Checker, revision: Revision) -> str:
        """Empty if nothing is missing, or if the user has given a `setup`."""
        if revision.setup:
            return ""
        key = (revision.repository, checker.commands, checker.folder_in(revision.repository))
        if key not in self._found:
            async with self._looking:
                if key not in self._found:
                    self._found[key] = await _complaint(checker, Path(revision.repository))
        return self._found[key]


async def _complaint(checker: Checker, top: Path) -> str:
    if not checker.scope.directory.is_relative_to(top) or not (ignored := await _withheld(top, checker)):
        return ""
    # The ignored files were built from the user's own files, so the uncommitted work is taken too.
    _, commit = await commit_working_tree(top, checker.scope.directory, own_paths())
    trial = await Subject.of(checker, Revision(str(top), commit))
    try:
        clean = await trial.as_baseline()
        if clean.failed_setup or clean.was_cut_short or (clean.ok and not clean.count("skipped")):
            return ""
        limits = [checker.scope.command_timeout] * len(checker.commands)
        order = CheckOrder(checker.commands, Revision(str(top), commit, borrowed=tuple(ignored)), limits)
        own = await checker.runner.run(order, checker.scope, checker.link)
        # A test that failed may be flaky.
        if not (lost := _lost(own, clean)) or (not clean.ok and not _lost(own, await trial.results(1))):
            return ""
    except CallFailure:  # The check itself will meet that, and name it.
        return ""
    named = ", ".join(one_line(name, 100) for name in ignored[:_MAX_NAMED])
    return (
        f"`{'; '.join(checker.commands)}` {lost} in a clean checkout, where gates run. That lacks what git "
        f"ignores, such as {named}. Give `setup` the command that builds it, or name files that are not "
        "built in .worktreeinclude. To go on without them, give `true` as the `setup`."
    )


async def _withheld(top: Path, checker: Checker) -> list[str]:
    """The ignored files that a check might use and a trial does not get, the likeliest first."""
    if not (top / ".git").exists():
        return []
    listed = await git_items(top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    paths = {path for path in map(PurePosixPath, listed) if not any(map(_is_leftover, path.parts))}
    if not paths:
        return []
    offer = await offer_of(top)
    lent = {PurePosixPath(name) for name in offer.folders | offer.products | offer.included}
    # Of Cargo's folder, a trial gets only the caches.
    if any("target/" in command for command in checker.commands):
        lent = {path for path in lent if path.name != "target"}
    withheld = (path for path in paths if lent.isdisjoint((path, *path.parents)))
    names = [str(path) for path in sorted(withheld, key=lambda path: (path.suffix not in _COMPILED, path))]
    return await anyio.to_thread.run_sync(lambda: [name for name in names if not _is_huge(top / name)])


def _is_leftover(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _LEFTOVERS)


def _is_huge(path: Path) -> bool:
    """A huge file or folder is left out, as a trial may have to copy it."""
    files = [path, *itertools.islice(() if path.is_symlink() else path.rglob("*"), _MAX_FILES)]
    return len(files) > _MAX_FILES or sum(file.lstat().st_size for file in files) > _MAX_BYTES


def _lost(own: Results, clean: Results) -> str:
    more = own.count("passed") - clean.count("passed")
    # A build may also hold copies of the tests, which only add to the count.
    if more > 0 and _not_passed(own) < _not_passed(clean):
        return f"passes {own.count('passed'):,} tests with your checkout's files, but {more:,} fewer"
    return "passes with your checkout's files, but fails" if own.ok and not clean.ok else ""


def _not_passed(results: Results) -> int:
    return results.count("skipped") + sum(len(command.findings) for command in results.commands)
