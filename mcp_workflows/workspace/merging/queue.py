"""A merge queue: combines branches, gates the combination, bisects a failure and lands the rest."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Merge, Rejection, Worktree
from mcp_workflows.workspace.git.refs import (
    branch_tip,
    changed_files,
    checked_out_at,
    commit_message,
    is_ancestor,
    missing_identity,
)
from mcp_workflows.workspace.git.running import GitError, failing_as, git, git_records
from mcp_workflows.workspace.worktrees.making import check_out, return_to_branch
from mcp_workflows.workspace.worktrees.saving import IN_NESTED, UNSAVED

# Git labels a conflict's second side with this name. A hash there would differ from run to run.
_INCOMING = "refs/worktree/incoming"
_PLAIN_MERGE = (
    *("-c", "merge.conflictStyle=merge", "-c", "rerere.enabled=false", "-c", "submodule.recurse=false"),
    *("merge", "--no-commit", "--no-ff", "--no-verify-signatures", "--no-autostash"),
)
# A row of equals signs alone is also a heading's underline.
_MARKER = re.compile(r"^(?:<{7,}|>{7,}|\|{7,})(?: .*)?\r?$", re.MULTILINE)
_BASE_FAILS = "The gate also fails on {branch} without this work, so the work may not be the cause.\n\n"


@dataclass(frozen=True)
class Conflict:
    """A merge commit with both parents, whose `files` hold the markers. The same clash has the same tree."""

    name: str
    commit: str
    tree: str
    files: tuple[str, ...]
    # Git's account of it. A deleted or binary file has no markers to show what happened.
    output: str = ""


@dataclass(frozen=True)
class Resolution:
    # None if the resolver failed, and then `output` says why.
    commit: str | None
    output: str = ""


# Runs in the target's folder. Gives None, or the output of the failure.
MergeGate = Callable[[], Awaitable[str | None]]
Resolver = Callable[[Conflict], Awaitable[Resolution]]


async def merge_work(
    target: Worktree, candidates: Sequence[Worktree], gate: MergeGate | None, resolve: Resolver | None
) -> Merge:
    """Lands what it can of `candidates` on the branch of `target`, which is open."""
    with failing_as(f"The merge into {target.branch} failed"):
        try:
            return await _MergeQueue(target, gate, resolve).merge(candidates)
        finally:
            await to_the_end(return_to_branch(target))


@dataclass(frozen=True)
class _Work:
    name: str
    commit: str


class _MergeQueue:
    """One merge, done on a detached HEAD in the target's folder.

    The branch moves once, at the end, to a commit whose files passed the gate. So a merge that was killed
    starts again from the same place, takes the same steps and meets the same conflicts.
    """

    def __init__(self, target: Worktree, gate: MergeGate | None, resolve: Resolver | None) -> None:
        self._target = target
        # A gate may have tampered with the folder, so git runs there only just after `check_out`.
        self._top = Path(target.path)
        self._repository = Path(target.repository)
        self._gate = gate
        self._resolve = resolve
        self._start = self._accepted = ""
        self._identity: list[str] = []
        self._rejections: dict[_Work, Rejection] = {}
        self._failures: dict[str, str | None] = {}

    async def merge(self, candidates: Sequence[Worktree]) -> Merge:
        repository, branch = self._repository, self._target.branch
        self._start = self._accepted = await branch_tip(repository, branch) or self._target.base
        self._identity = await missing_identity(repository)
        offered = list(dict.fromkeys([await self._admit(candidate) for candidate in candidates]))
        waiting = [work for work in offered if work not in self._rejections and not await self._has(work)]
        clashing = await self._land_together(waiting)
        # Last, because what they clash with may have been rejected in the meantime.
        for work in sorted(clashing, key=offered.index):
            await self._land_alone(work)
        await self._review(offered)
        if self._accepted != self._start:
            if others := set(await checked_out_at(repository, branch)) - {self._top}:
                raise GitError(f"it is checked out in {others.pop()}, so it must not move")
            move = ("update-ref", "--no-deref", f"refs/heads/{branch}", self._accepted, self._start)
            await git(repository, *self._identity, *move)
        merged = tuple(work.name for work in offered if work not in self._rejections)
        rejected = tuple(self._rejections[work] for work in offered if work in self._rejections)
        return Merge(branch, self._accepted, merged, rejected)

    async def _admit(self, candidate: Worktree) -> _Work:
        repository = self._repository
        name = candidate.title
        if candidate.repository != self._target.repository:
            raise CallFailure(Cause.WORKTREE, f"{name} belongs to {candidate.repository}, not {repository}.")
        work = _Work(
            name, candidate.commit or await branch_tip(repository, candidate.branch) or candidate.base
        )
        if candidate.note.startswith(UNSAVED):
            self._reject(work, "conflict", candidate.note)
        elif candidate.rejected == "script":
            self._reject(work, "gate", f"The workflow rejected it: {candidate.note}")
        elif work.commit == candidate.base and IN_NESTED in candidate.note:
            self._reject(work, "conflict", candidate.note)
        elif candidate.unfinished:
            self._reject(work, "gate", "Its agent did not finish.")
        elif candidate.gate == "failed" and not self._gate:
            self._reject(work, "gate", "It failed its own gate, and the merge has no gate to judge it again.")
        return work

    async def _land_together(self, batch: Sequence[_Work]) -> list[_Work]:
        """Accepts what passes, halving a batch that fails. Gives those that did not merge cleanly."""
        head, clean, clashing = self._accepted, [], []
        for work in batch:
            outcome = await self._combine(head, work)
            if isinstance(outcome, Conflict):
                clashing.append(work)
            else:
                head = outcome
                clean.append(work)
        if len(clean) == 1:
            await self._judge(clean[0], head)
        elif clean and await self._failure(head) is None:
            self._accepted = head
        elif clean:
            middle = len(clean) // 2
            clashing += await self._land_together(clean[:middle])
            clashing += await self._land_together(clean[middle:])
        return clashing

    async def _land_alone(self, work: _Work) -> None:
        outcome = await self._combine(self._accepted, work)
        if not isinstance(outcome, Conflict):
            await self._judge(work, outcome)
            return
        if not self._resolve or not outcome.files:
            self._reject(work, "conflict", outcome.output)
            return
        resolution = await self._resolve(outcome)
        if resolution.commit is None:
            self._reject(work, "conflict", f"{outcome.output}\nIt was not resolved: {resolution.output}")
            return
        tree = await self._tree(resolution.commit)
        if fault := await self._fault_in(tree, outcome, work):
            self._reject(work, "conflict", f"{outcome.output}\n{fault}")
            return
        # A new commit, so that the one with the markers stays out of the history.
        await self._judge(work, await self._commit(self._accepted, work, tree, resolved=outcome.files))

    async def _fault_in(self, tree: str, conflict: Conflict, work: _Work) -> str | None:
        changed = await changed_files(self._repository, conflict.tree, tree)
        marked = []
        for name in sorted({*conflict.files, *changed}):
            # Some files hold markers on purpose, such as the fixtures of a merge tool.
            known = await self._markers(self._accepted, name) | await self._markers(work.commit, name)
            if await self._markers(tree, name) - known:
                marked.append(name)
        if marked:
            return f"The resolution still holds conflict markers in {', '.join(marked)}."
        if not changed:
            return "The resolver changed nothing."
        if tree == await self._tree(self._accepted):
            return "The resolution drops all of this work."
        return None

    async def _markers(self, tree: str, name: str) -> set[str]:
        if " blob " not in await git(self._repository, "ls-tree", tree, "--", f":(literal){name}"):
            return set()
        return set(_MARKER.findall(await git(self._repository, "cat-file", "blob", f"{tree}:{name}")))

    async def _judge(self, work: _Work, commit: str) -> None:
        failure = await self._failure(commit)
        if failure is None:
            self._accepted = commit
        elif self._accepted == self._start and await self._failure(self._start) is not None:
            self._reject(work, "gate", _BASE_FAILS.format(branch=self._target.branch) + failure)
        else:
            self._reject(work, "gate", failure)

    async def _review(self, offered: Sequence[_Work]) -> None:
        """Makes the verdicts true of the branch as it will be."""
        if self._accepted != self._start:
            for work, rejection in list(self._rejections.items()):
                # Work that was built on it has brought it along.
                brought = await self._has(work) and not await self._has(work, self._start)
                if brought and not rejection.output.startswith(UNSAVED):
                    del self._rejections[work]
            return
        landed = [work for work in offered if work not in self._rejections]
        if landed and (failure := await self._failure(self._start)) is not None:
            for work in landed:
                why = f"It adds nothing to {self._target.branch}, which fails the gate as it is."
                self._reject(work, "gate", f"{why}\n\n{failure}")

    async def _failure(self, commit: str) -> str | None:
        if not self._gate:
            return None
        tree = await self._tree(commit)
        if tree not in self._failures:
            await check_out(self._target, commit)
            self._failures[tree] = await self._gate()
        return self._failures[tree]

    async def _combine(self, head: str, work: _Work) -> str | Conflict:
        if await self._has(work, head):
            return head
        await check_out(self._target, head)
        await git(self._top, "update-ref", "--no-deref", _INCOMING, work.commit)
        try:
            await git(self._top, *self._identity, *_PLAIN_MERGE, _INCOMING)
        except GitError as error:
            return await self._conflict(head, work, str(error))
        return await self._commit(head, work, await git(self._top, "write-tree"))

    async def _conflict(self, head: str, work: _Work, error: str) -> Conflict:
        sides: dict[str, set[str]] = {}
        for record in await git_records(self._top, "ls-files", "--unmerged"):
            details, _, name = record.partition("\t")
            sides.setdefault(name, set()).add(details[-1])
        if not sides:
            # Git would not even try, as with histories that have nothing in common.
            return Conflict(work.name, "", "", (), error)
        await git(self._top, "update-index", "--add", "--remove", "--", *sides)
        tree = await git(self._top, "write-tree")
        lines = (f"Conflict in {name}: {_kind_of_conflict(stages)}." for name, stages in sides.items())
        return Conflict(work.name, await self._commit(head, work, tree), tree, tuple(sides), "\n".join(lines))

    async def _commit(self, head: str, work: _Work, tree: str, resolved: Sequence[str] = ()) -> str:
        subject = await git(self._repository, "log", "-1", "--no-show-signature", "--format=%s", work.commit)
        text = one_line(f"Merge {work.name}: {subject.removeprefix(f'{work.name}: ')}", 72)
        if resolved:
            text += f"\n\nAn agent resolved conflicts in {', '.join(resolved)}."
        # Dated by its parents, so that the same merge gives the same commit.
        dates = await git(self._repository, "rev-list", "--no-walk", "--timestamp", head, work.commit)
        latest = max(int(line.split()[0]) for line in dates.splitlines())
        return await git(
            self._repository,
            *(*self._identity, "commit-tree", "--no-gpg-sign", "-p", head, "-p", work.commit),
            *("-m", await commit_message(self._repository, text, head, tree), tree),
            env=dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{latest} +0000"),
        )

    async def _has(self, work: _Work, commit: str = "") -> bool:
        return await is_ancestor(self._repository, work.commit, commit or self._accepted)

    async def _tree(self, commit: str) -> str:
        return await git(self._repository, "rev-parse", f"{commit}^{{tree}}")

    def _reject(self, work: _Work, cause: Literal["conflict", "gate"], output: str) -> None:
        self._rejections[work] = Rejection(work.name, cause, output)


def _kind_of_conflict(stages: set[str]) -> str:
    """In git's index, stage 1 is the common ancestor, 2 is HEAD and 3 is the incoming side."""
    return {
        "123": "both sides changed it",
        "23": "both sides added it",
        "12": "the incoming side deleted or moved it, and the other changed it",
        "13": "the incoming side changed it, and the other deleted or moved it",
    }.get("".join(sorted(stages)), "the two sides moved it or its folder differently")
