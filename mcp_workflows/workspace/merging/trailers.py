"""Git, not our journal, remembers which changes a branch holds: each one's commit says so in its trailers."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.workspace.git.refs import is_ancestor
from mcp_workflows.workspace.git.running import GitError, git

# A squashed pull request keeps these in the middle of its message, and `git merge --squash` indents them.
_TRAILERS = re.compile(r"^ *Workflow-Change: (.*?)\r?\n *Workflow-Task: (\w+)\r?$", re.MULTILINE)
# For a merge commit, git also names the parent whose side is kept.
_REVERT = re.compile(r"This reverts commit ([0-9a-f]{40,})(?:, reversing\s+changes made to ([0-9a-f]{40,}))?")
_FORGED = re.compile(r"^ *Workflow-(?:Change|Task):.*\n?|This reverts commit ", re.MULTILINE)


def task_id(task: str) -> str:
    return hashlib.sha256(" ".join(task.split()).encode(errors="replace")).hexdigest()[:16]


def with_trailers(message: str, name: str, task: str) -> str:
    """`message` may be an agent's, which must not be able to say that other changes have landed."""
    text = _FORGED.sub("", printable(message)).strip() or _as_trailer(name)
    return f"{text}\n\nWorkflow-Change: {_as_trailer(name)}\nWorkflow-Task: {task}"


def _as_trailer(name: str) -> str:
    return one_line(name, 1000)


async def changes_touching(repository: Path, since: str, tip: str, files: Sequence[str]) -> list[str]:
    """The names of the changes that landed on those files in that span."""
    literal = [f":(top,literal){name}" for name in files]
    options = ("--no-show-signature", "--format=%B", f"{since}..{tip}")
    messages = await git(repository, "log", *options, "--", *literal) if files else ""
    return [name for name, _ in _TRAILERS.findall(messages)]


class LandedChanges:
    """The changes in a branch's history, less those that were reverted. It reads each commit once."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self._read_to = ""
        self._by_name: dict[str, list[tuple[str, str]]] = {}
        self._reverted_by: dict[str, list[str]] = {}

    async def read(self, tip: str, since: str = "") -> None:
        if tip == self._read_to:
            return
        if self._read_to and not await is_ancestor(self._repository, self._read_to, tip):
            self._read_to, self._by_name, self._reverted_by = "", {}, {}
        span = f"{self._read_to or since}..{tip}".removeprefix("..")
        for commit, message in await self._messages(span):
            for name, task in _TRAILERS.findall(message):
                self._by_name.setdefault(name, []).append((task, commit))
            for named, kept in _REVERT.findall(message) if self._by_name else ():
                for reverted in await self._undone_with(named, kept) - {commit}:
                    self._reverted_by.setdefault(reverted, []).append(commit)
        self._read_to = tip

    async def _messages(self, span: str) -> list[tuple[str, str]]:
        options = ("-z", "--no-show-signature", "--format=%H%n%B", "--reverse", "--topo-order")
        search = ("--fixed-strings", "--grep=Workflow-Change: ", "--grep=This reverts commit ")
        entries = (await git(self._repository, "log", *options, *search, span, "--")).split("\0")
        return [entry.partition("\n")[::2] for entry in entries if entry]

    async def _undone_with(self, named: str, kept: str) -> set[str]:
        """That commit, all that it merged, and the copies that a rebase has made of those."""
        try:
            undone = await self._messages(f"{kept}..{named}" if kept else f"{named}^!")
        except GitError:  # It was rebased, and has been removed since.
            return set()
        changes = {change for _, message in undone for change in _TRAILERS.findall(message)}
        copies = (
            commit for name, task in changes for each, commit in self._by_name.get(name, ()) if each == task
        )
        return {*(commit for commit, _ in undone), *copies}

    def tasks(self, name: str) -> dict[str, str]:
        """The commit of each task that has landed under that name."""
        return {
            task: commit for task, commit in self._by_name.get(_as_trailer(name), ()) if self._stands(commit)
        }

    def _stands(self, commit: str) -> bool:
        return not any(map(self._stands, self._reverted_by.get(commit, ())))
