"""A branch that work lands on. It has a folder only while a call works in it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.change import Change, Landing
from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.events import BranchMoved
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.verdict import Finished, Judged
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.worktrees.shared import (
    NO_CALL,
    Base,
    SharedWorktree,
    Surroundings,
    Visit,
    check_write_access,
)
from mcp_workflows.workspace.git.refs import branch_tip, changed_files, is_ancestor, merge_base
from mcp_workflows.workspace.git.running import GitError, failing_as
from mcp_workflows.workspace.merging.branches import Branch
from mcp_workflows.workspace.merging.offers import Offer, Terms
from mcp_workflows.workspace.merging.queue import BranchQueue
from mcp_workflows.workspace.merging.trailers import LandedChanges, task_id

# A target's state is stored at each move, so it names only the first few files. Reports ask git for all.
_MOST_FILES_STORED = 50
_NO_MERGES = "", ""


class Target(SharedWorktree):
    def __init__(
        self,
        around: Surroundings,
        name: str,
        branch: str | None,
        base: Base,
        setup: str,
        base_name: str | None,
    ) -> None:
        """With no `branch`, the target gets one under our prefix.

        `base_name` is the ref that `base` came from.
        """
        super().__init__(around, name, base=base, setup=setup)
        self._base_name = base_name
        self.branch = branch
        # The branch that the target follows, and the terms of the latest call that landed work on the target.
        self.onto: str | None = None
        self.terms: Terms | None = None
        self._queue: BranchQueue | None = None
        self._opening = anyio.Lock()
        self._own_merges = _NO_MERGES
        self._in_base: LandedChanges | None = None
        self._at_start: LandedChanges | None = None

    async def queue(self, call: int, place: Place, scope: Scope) -> BranchQueue:
        """Makes the branch on first use. Raises `CallFailure` if work may not land on it."""
        check_write_access(self._around.plan.settings.access)
        async with self._opening:
            if self._queue is None:
                with failing_as(f"The branch {self.branch or self.name} could not be prepared"):
                    branch = await self._open_branch(call, place, scope)
                    self._queue = BranchQueue(branch, place, self._moved, self._announce_move)
        return self._queue

    def take_own_merges(self) -> tuple[str, str]:
        """For the run's first merge into the branch: the commits between which it can be remade."""
        span, self._own_merges = self._own_merges, _NO_MERGES
        return span

    async def tip_if_usable(self, scope: Scope) -> str | None:
        """Raises `CallFailure` if work may not land on the branch. It makes nothing."""
        head = await self._around.bases.of(scope.directory)
        if not (head and self.branch):
            return None
        branch = Branch(Path(head.repository), self.branch)
        earlier = self._earlier()
        tip = await branch.check_usable(is_known=bool(earlier))
        if not (self.current or (earlier and Path(earlier.path).exists())):
            await branch.check_free()
        return tip

    async def landed_as(self, name: str) -> dict[str, str]:
        """The commit of each task of that name that the branch holds, or that its base has gained since."""
        if self._queue is None:
            return (await self._in_forecast()).tasks(name)
        state = self.made
        async with self._opening:
            if self._in_base is None:
                self._in_base = LandedChanges(repository := Path(state.repository))
                with failing_as(f"The history of {state.base_branch} could not be read"):
                    tip = state.base_branch and await branch_tip(repository, state.base_branch)
                    if tip and tip != state.base:
                        await self._in_base.read(tip, since=state.base)
        return self._in_base.tasks(name) | await self._queue.landed_as(name)

    async def _in_forecast(self) -> LandedChanges:
        """A dry run makes no branch, so it reads the one that is there, or else the base."""
        async with self._opening:
            if self._at_start is None:
                self._at_start = LandedChanges(repository := Path(self.made.repository))
                with suppress(GitError):
                    tip = await branch_tip(repository, self.made.branch)
                    await self._at_start.read(tip or self._base_name or "HEAD")
        return self._at_start

    async def bring_in(self, name: str, terms: Terms) -> str:
        """Merges the base in if only the base holds the change of that name.

        Gives the reason if it cannot.
        """
        if self._queue is None or not await self.landed_as(name) or await self._queue.landed_as(name):
            return ""
        followed = await self._queue.follow(self.made.base_branch, terms)
        return followed[1].output if followed and not followed[1].is_on_branch else ""

    async def still_has(self, recorded: Worktree, change: Change) -> bool:
        """Whether the branch, as it was when this run began, holds a change that an earlier run landed."""
        async with self._opening:
            if self._at_start is None:
                self._at_start = LandedChanges(repository := Path(recorded.repository))
                with suppress(GitError):
                    if tip := await branch_tip(repository, recorded.branch):
                        await self._at_start.read(tip)
        return self._at_start.tasks(change.name).get(task_id(change.task)) == change.commit

    async def look(self, call: int, place: Place, scope: Scope) -> None:
        """Brings the target's state up to the branch as it is now.

        A branch that is not there yet is not made.
        """
        if self._around.plan.settings.dry_run:
            await self.pretend(call, place, scope)
        elif not await self._is_still_planned(call, place, scope):
            tip = await (await self.queue(call, place, scope)).tip()
            if tip != self.made.tip:
                self.current = replace(self.made, ours_since=tip)
                await self.refresh(call, tip)

    async def _is_still_planned(self, call: int, place: Place, scope: Scope) -> bool:
        check_write_access(self._around.plan.settings.access)
        async with self._opening:
            if (self.current and self.current.commit) or await self.tip_if_usable(scope):
                return False
            self.current = self.current or replace(await self._new_state(call, place, scope), kept=False)
        return True

    async def refresh(self, call: int, commit: str) -> None:
        changed = await changed_files(Path(self.made.repository), self.made.base, commit)
        self.note(call, replace(self.made, commit=commit, changed_files=tuple(changed[:_MOST_FILES_STORED])))

    async def starting_point(self, place: Place) -> str:
        if self._around.plan.settings.dry_run:
            return self.made.tip
        with failing_as(f"The branch {self.made.branch} could not be read"):
            return await branch_tip(Path(self.made.repository), self.made.branch) or self.made.tip

    @asynccontextmanager
    async def visited(self, visit: Visit, *, saves: bool = False) -> AsyncIterator[Worktree]:
        if self._around.plan.settings.dry_run:
            yield self.made
            return
        queue = await self.queue(visit.call, visit.place, visit.scope)
        if visit.is_writer:
            self._own_merges = _NO_MERGES
            self.note(visit.call, replace(self.made, ours_since=""))
        async with queue.branch.visited(), super().visited(visit, saves=saves) as worktree:
            yield worktree

    @property
    def bases(self) -> tuple[str | SharedWorktree, ...]:
        """A target has bases only until it is made: later calls must not depend on what it was cut from."""
        return () if self.current else super().bases

    def take_over(self, worktree: Worktree, position: int) -> None:
        if self._queue is None:
            super().take_over(worktree, position)

    async def pretend(self, call: int, place: Place, scope: Scope) -> Worktree:
        """For a dry run, which makes nothing but refuses the same branches."""
        async with self._opening:
            if self.current is None:
                await self.tip_if_usable(scope)
                self.note(call, await self._planned(call, place, scope, self.branch))
        return self.made

    def _earlier(self) -> Worktree | None:
        """The target's state as the earlier runs of the chain left it."""
        branch = self.current.branch if self.current else self.branch
        made = (each for each in self._around.plan.earlier.kept if each.is_target and each.commit)
        return next((each for each in made if each.branch == branch), None)

    async def _open_branch(self, call: int, place: Place, scope: Scope) -> Branch:
        earlier = self._earlier()
        replayed = self.current
        state = replayed or (earlier and replace(earlier, commit=earlier.base))
        if state is None or state.base in self._around.plan.earlier.lost_commits:
            state = await self._new_state(call, place, scope)
        repository, branch = Path(state.repository), Branch(Path(state.repository), state.branch)
        tip = await branch.check_usable(is_known=bool(earlier))
        if earlier and Path(earlier.path).exists():
            # A kill has left the folder of a call that worked there, which keeps the branch checked out.
            await (
                place.save_worktree(earlier, self.name, keep=False)
                if earlier.dirty
                else place.remove_worktree(earlier, branch=False)
            )
            tip = await branch.tip()
        await branch.check_free()
        # A branch that got no work, or that the user has merged, would keep a new run on an old base.
        is_behind = (
            tip != state.base and tip and not earlier and await is_ancestor(repository, tip, state.base)
        )
        if tip and is_behind and await branch.move(tip, state.base):
            tip = state.base
        ours_since = tip or state.tip
        if tip and earlier and earlier.ours_since and tip == earlier.commit:
            ours_since = earlier.ours_since
            is_later = await is_ancestor(repository, ours_since, state.tip)
            self._own_merges = state.tip if is_later else ours_since, tip
        if tip and not earlier:
            base = await merge_base(repository, state.base, tip) or tip
            state = replace(state, base=base, base_branch=await branch.base_branch() or state.base_branch)
        self.current = replace(
            state, kept=True, left_over=False, dirty=False, base_moved=None, ours_since=ours_since
        )
        await self.refresh(call, tip or state.tip)
        self.learn(Finished())
        await self._recorder.journal.committed()
        await (branch.adopt(state.base_branch) if tip else branch.create(state.tip, state.base_branch))
        return branch

    async def _new_state(self, call: int, place: Place, scope: Scope) -> Worktree:
        named, planned = self._base_name, await self._planned(call, place, scope, self.branch)
        repository, head = Path(planned.repository), await self._around.bases.of(scope.directory)
        if named and await branch_tip(repository, named):
            base_branch = named
        else:
            base_branch = head.branch if head and (head.commit == planned.base or planned.carried) else ""
        return replace(planned, is_target=True, base_branch=base_branch)

    async def _announce_move(self, landing: Landing) -> None:
        self._recorder.record(BranchMoved(landing, is_confirmed=False))
        await self._recorder.journal.committed()

    async def _moved(self, landing: Landing, offers: Sequence[Offer], judgement: Judgement | None) -> None:
        state, self._own_merges = self.made, _NO_MERGES
        # Only what `merge()` lands can be made again. A change is not repeated once the branch holds it.
        if not all(offer.can_be_remade for offer in offers):
            self.current = replace(state, ours_since=landing.commit)
        elif landing.base != state.tip or not state.ours_since:
            self.current = replace(state, ours_since=landing.base)
        await self.refresh(NO_CALL, landing.commit)
        if judgement and (gate := offers[0].terms.gate):
            self.learn(Judged(gate.without_aims(), judgement, str(offers[0].terms.scope.directory)))
            self.keep_result(judgement)
        self._recorder.record(BranchMoved(landing))
