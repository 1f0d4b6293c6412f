"""The worktrees of a chain's earlier runs: what its calls recorded of them, and what git has of that now."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcp_workflows.domain.change import Landing
from mcp_workflows.domain.effects import EVERYTHING
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.git.answers import Answers
from mcp_workflows.workspace.git.refs import branch_holds, branch_tip, commits_between
from mcp_workflows.workspace.git.running import GitError


class EarlierWorktrees:
    def __init__(
        self,
        kept: Iterable[Worktree] = (),
        moved: Iterable[Worktree] = (),
        lost_commits: frozenset[str] = frozenset(),
        records: Sequence[Record] = (),
        landings: Sequence[Landing] = (),
    ) -> None:
        """`moved` are those of `kept` whose branches have moved since, as they are now.

        `lost_commits` were recorded, and the repository no longer has them.
        """
        # Each stops being left over once a call of this run reuses it.
        self.kept = tuple(replace(tree, left_over=True) for tree in kept)
        self.lost_commits = lost_commits
        self._last = {tree.path: tree for tree in self.kept}
        self._now = self._last | {tree.path: tree for tree in moved}
        self._commits: Answers[set[str]] = Answers(8)
        self._writers: dict[str, list[tuple[float, Worktree]]] = defaultdict(list)
        for record in records:
            if (tree := record.worktree) and _may_have_written(record):
                self._writers[tree.path].append((_end(record), tree))
        # The record of a call that was interrupted does not tell of the work that it had landed.
        self._landed_on_at = {(each.repository, each.branch, each.base): each.at for each in landings}

    def kept_at(self, path: str) -> Worktree | None:
        return self._last.get(path)

    def _is_behind(self, record: Record) -> bool:
        """Whether its worktree's branch has moved since the call ended, and no later call has moved it."""
        tree = record.worktree
        now = tree and self._now.get(tree.path)
        if not (tree and now) or now.dirty or now.tip == tree.tip:
            return False
        if self._landed_on_at.get((tree.repository, tree.branch, tree.tip), 0) > record.asked_at:
            return False
        later = (left for end, left in reversed(self._writers[tree.path]) if end > _end(record))
        return not any(left.dirty or left.tip != tree.tip for left in later)

    def has_seen_old_tip(self, record: Record) -> bool:
        """Whether somebody else has committed on top of what the call only looked at."""
        has_committed = (
            record.worktree and _may_have_written(record) and record.began_at != record.worktree.tip
        )
        return not has_committed and self._is_behind(record)

    def as_it_stands(self, record: Record) -> Worktree | None:
        """A person's commits in a worktree are part of the work that the chain last did there."""
        tree = record.worktree
        if tree is None or tree.is_target or not self._is_behind(record):
            return tree
        return replace(self._now[tree.path], left_over=False, built_on_rejected="")

    async def is_lost(self, recorded: Worktree) -> bool:
        """Whether nothing can build on that commit of a worktree any more."""
        if not self.lost_commits.isdisjoint((recorded.base, recorded.tip)):
            return True
        # A worktree is made again from its commit. A branch that work lands on is the user's to reset or
        # delete, and a record tells of it with all that any call had put there by then.
        if not recorded.is_target or recorded.tip == recorded.base:
            return False
        return not await self._branch_holds(recorded)

    async def _branch_holds(self, target: Worktree) -> bool:
        """Each change has a record, so one list of the branch's commits answers for nearly all of them."""
        repository = Path(target.repository)
        with suppress(GitError):
            if tip := await branch_tip(repository, target.branch):
                span = repository, target.base, tip
                if target.tip in await self._commits.get(span, partial(commits_between, *span)):
                    return True
        return await branch_holds(repository, target.branch, target.tip)

    def has_lost_edits(self, recorded: Worktree) -> bool:
        """Whether a call's edits were never saved, and their folder is gone."""
        last = self._last.get(recorded.path)
        return recorded.dirty and last is not None and last.dirty and not Path(recorded.path).exists()


def _may_have_written(record: Record) -> bool:
    """In its worktree, which is the only area of its own that a call can change."""
    return not record.changed.keys() <= EVERYTHING


def _end(record: Record) -> float:
    return record.finished or math.inf
