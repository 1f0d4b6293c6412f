"""One worktree's life among the calls that work in it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import anyio

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import CheckResult, Judgement, Revision
from mcp_workflows.domain.effects import worktree_area
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.events import CallRecovered, WorktreeChanged
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.domain.verdict import Finished, Judged, News
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees.bases import Bases
from mcp_workflows.engine.worktrees.checkout import UsersCheckout
from mcp_workflows.workspace.git.uncommitted import uncommitted_files
from mcp_workflows.workspace.merging.joining import joined

# For a change that is not the work of a call in that worktree. A resume takes a call's last note for its own.
NO_CALL = 0


@dataclass(frozen=True)
class Surroundings:
    """What all of a run's worktrees share."""

    plan: Plan
    recorder: Recorder
    bases: Bases
    checkout: UsersCheckout

    @asynccontextmanager
    async def writing_in_checkout(self, scope: Scope, link: Link) -> AsyncIterator[None]:
        async with self.bases.followed(), self.checkout.written(scope, link):
            yield


@dataclass(frozen=True)
class Visit:
    """A call's use of a worktree."""

    call: int
    place: Place
    scope: Scope
    link: Link
    is_writer: bool
    # The subject of the commit that saves the call's edits.
    message: str
    # A process that must exit has no time to save. The worktree is then saved when it is next needed.
    must_exit: Callable[[], bool]


# A ref or a worktree, or several to start from at once.
Base: TypeAlias = "str | SharedWorktree | tuple[str | SharedWorktree, ...] | None"


class SharedWorktree:
    """One worktree and the calls that use it, which may do so at the same time.

    The journal knows of the worktree before it exists, and knows that it is dirty before anything is written
    in it. Its work is saved whenever no writer is left in it.
    """

    def __init__(
        self,
        around: Surroundings,
        name: str,
        *,
        base: Base = None,
        setup: str = "",
        by_script: bool = False,
        is_of_change: bool = False,
    ) -> None:
        """One made `by_script` stays ready until the run ends, even if it is unchanged."""
        self.name, self.base, self.setup, self.by_script = name, base, setup, by_script
        self._is_of_change = is_of_change
        # The call that made it, once that is known. Keys and effects name it by this.
        self.origin = 0
        self.current: Worktree | None = None
        # Live calls that may still change the worktree, queued ones too.
        self.writers = 0
        # The ids of the calls of this run that worked in it.
        self.calls: list[int] = []
        self._around, self._recorder = around, around.recorder
        self._lock = anyio.Lock()
        self._visitors = self._writers_inside = 0
        self._writers_left = anyio.Event()
        self._is_open = False
        # The latest finish among the replayed calls that told of it. Forks finish in any order.
        self._replayed_to = -1
        self._was_saved = self._was_judged = False
        self._checked: tuple[str, CheckResult | None] = "", None

    @property
    def area(self) -> str:
        return worktree_area(self.origin)

    @property
    def root(self) -> "SharedWorktree":
        """The worktree at the bottom of the stack that it is built on, or itself."""
        return next((base.root for base in self.bases if isinstance(base, SharedWorktree)), self)

    @property
    def bases(self) -> "tuple[str | SharedWorktree, ...]":
        return self.base if isinstance(self.base, tuple) else (self.base,) if self.base else ()

    @property
    def made(self) -> Worktree:
        if self.current is None:
            raise CallFailure(
                Cause.WORKTREE, f"The worktree {self.name} has not been made. Await its agent first."
            )
        return self.current

    @property
    def revision(self) -> Revision:
        return Revision(self.made.repository, self.made.tip, self.setup)

    @property
    def has_writer_inside(self) -> bool:
        return self._writers_inside > 0

    def check_idle(self, use: str) -> None:
        if self.writers:
            raise Refusal(
                f"{use} the worktree {one_line(self.name, 80)!r}, where a call is still at work. "
                "Await it first."
            )

    def value(self, name: str, worktree: Worktree | None = None) -> dict[str, Any]:
        """The worktree as a script sees it."""
        worktree = worktree or self.made
        verdict, (commit, result) = worktree.verdict, self._checked
        return {
            "name": name,
            "path": worktree.path,
            "branch": worktree.branch,
            "base": worktree.base,
            "commit": worktree.tip,
            "changedFiles": list(worktree.changed_files),
            "offBranch": list(worktree.off_branch),
            "gateOutput": verdict.gate_output if verdict.gate else None,
            "check": result.as_value() if result and commit == worktree.tip else None,
            **({"note": worktree.note} if worktree.note else {}),
        }

    def take_over(self, worktree: Worktree, position: int) -> None:
        """Takes the worktree's state from the record of a call that is replayed or carried on."""
        now = self.current
        # What this run has found on the branch outranks a record, and so does its gate's verdict on that.
        if (
            position <= self._replayed_to
            or self._visitors
            or (now and self._was_saved and now.tip != worktree.tip)
        ):
            return
        if now and self._was_judged:
            worktree = replace(worktree, last_verdict=now.last_verdict)
        self.current, self._replayed_to = replace(worktree, name=self.name), position

    def learn(self, news: News, call: int = NO_CALL) -> None:
        if self.current:
            self._was_judged |= isinstance(news, Judged)
            self.note(call, self.current.after(news))

    def keep_result(self, judgement: Judgement) -> None:
        """A gate's result is too large to store with the worktree, so a resume gets it from the call's
        outcome.
        """
        self._checked = judgement.commit, judgement.result

    def forgive_its_calls(self) -> None:
        """The worktree's work has landed or was thrown away, so the attempts that failed on the way are no
        errors.
        """
        for call in self.calls:
            if self._recorder.state.call(call).status is CallStatus.FAILED:
                self._recorder.record(CallRecovered(call))

    def note(self, call: int, worktree: Worktree) -> None:
        self.current = worktree
        if worktree != self._recorder.state.worktrees.get(worktree.path):
            self._recorder.record(WorktreeChanged(call, worktree))

    @asynccontextmanager
    async def visited(self, visit: Visit, *, saves: bool = False) -> AsyncIterator[Worktree]:
        """Makes or opens the worktree, and runs its `setup`.

        With `saves`, it is saved even if no writer came.
        """
        self._visitors += 1
        self._writers_inside += visit.is_writer
        try:
            await self._enter(visit)
            yield self.made
        finally:
            self._visitors -= 1
            self._writers_inside -= visit.is_writer
            if not self._writers_inside:
                self._writers_left.set()
                self._writers_left = anyio.Event()
            if not visit.must_exit():
                # The call has its outcome by now, so a stop or a skip comes too late to take it away.
                await to_the_end(self._leave(visit, saves=saves))

    async def saved(self, call: int, place: Place) -> Worktree:
        """The worktree's state once its writers have left and their edits are on its branch."""
        while True:
            while self._writers_inside:
                await self._writers_left.wait()
            async with self._lock:
                if not self._writers_inside:
                    if self.made.dirty:
                        await to_the_end(self._save(call, place, self.name))
                    return self.made

    async def move(self, call: int, place: Place, old: str, new: str, base: str | None = None) -> None:
        """Brings the worktree from `old` to a commit that was built on that, unless a writer has come
        meanwhile.
        """
        async with self._lock:
            if not self._writers_inside and self.made.tip == old:
                self.note(call, replace(self.made, kept=True, base=base or self.made.base))
                await self._recorder.journal.committed()
                self.note(call, await to_the_end(place.move_worktree(self.made, new)))

    async def remove(self, place: Place) -> None:
        """Removes the worktree, with its branch and whatever its folder holds."""
        async with self._lock:
            if self.current and self.current.kept:
                await place.remove_worktree(self.current, branch=True)
                self._is_open = False
                self.note(NO_CALL, replace(self.current, kept=False, dirty=False))

    async def tidy(self, place: Place) -> None:
        """At the run's end: saves what is not saved, and removes the worktree if it was only kept ready."""
        async with self._lock:
            now = self.current
            is_idle = self.by_script and now and not now.changed_files
            if now and now.kept and not self._visitors and ((now.dirty and not now.unsaved) or is_idle):
                self.note(NO_CALL, await place.save_worktree(now, self.name, keep=False))

    async def _enter(self, visit: Visit) -> None:
        access = self._around.plan.settings.access
        check_write_access(access)
        async with self._lock:
            planned = self.current or await self._planned(visit.call, visit.place, visit.scope)
            self.note(visit.call, replace(planned, kept=True, dirty=planned.dirty or visit.is_writer))
            await self._recorder.journal.committed()
            if not self._is_open:
                self.note(visit.call, await visit.place.open_worktree(self.made))
                await visit.place.set_up(self.made, replace(visit.scope, access=access), visit.link)
                self._is_open = True

    async def _leave(self, visit: Visit, *, saves: bool) -> None:
        async with self._lock:
            is_done_with = not (self._visitors or self.by_script)
            if self.current and not self._writers_inside and (self.current.dirty or saves or is_done_with):
                await self._save(visit.call, visit.place, visit.message)
            self._is_open &= self._visitors > 0

    async def _save(self, call: int, place: Place, message: str) -> None:
        before = self.made
        saved = await place.save_worktree(before, message, keep=self.by_script or self._visitors > 0)
        # A gate may have given its verdict meanwhile.
        saved = replace(saved, last_verdict=self.made.last_verdict)
        # If no writer of ours has been there, new work is a person's, who has taken the worktree over.
        is_taken_over = saved.tip != before.tip and not before.dirty
        self._was_saved = True
        self.note(call, saved.after(Finished()) if is_taken_over else saved)

    async def _planned(self, call: int, place: Place, scope: Scope, branch: str | None = None) -> Worktree:
        state, parent = self._recorder.state, self._around.plan.folders.home.worktrees
        folder = f"{state.run_id}/{call - state.started.last_inherited_call}"
        planned, *others = [
            await place.plan_worktree(
                scope.directory, parent, folder, base=await self._commit_of(base, place, scope), branch=branch
            )
            for base in self.bases or [None]
        ]
        if others and not self._around.plan.settings.dry_run:
            names = [base.name if isinstance(base, SharedWorktree) else base for base in self.bases]
            planned = await joined(
                planned, dict(zip(names, (each.base for each in (planned, *others)), strict=True))
            )
        if (
            self.base is None
            and not state.worktrees
            and self._around.bases.is_first_use()
            and (left_out := await uncommitted_files(scope.directory))
        ):
            self._recorder.warn(
                f"Worktrees start from HEAD, so they lack the uncommitted work in "
                f"{counted(len(left_out), 'file')} ({one_line(', '.join(left_out), 200)}). "
                'If the work needs it, commit it or start from base: "working-tree".'
            )
        if planned.secret_files:
            self._recorder.warn(
                "A working-tree base leaves out what holds a secret: "
                f"{one_line(', '.join(planned.secret_files), 200)}. "
                "If a gate needs such a file, name it in .worktreeinclude."
            )
        return replace(planned, name=self.name, setup=self.setup, is_of_change=self._is_of_change)

    async def _commit_of(self, base: "str | SharedWorktree | None", place: Place, scope: Scope) -> str | None:
        if isinstance(base, SharedWorktree):
            if base.current is None:
                raise CallFailure(Cause.WORKTREE, f"Its base, the worktree {base.name}, could not be made.")
            return await base.starting_point(place)
        head = await self._around.bases.of(scope.directory) if base in (None, "HEAD") else None
        return head.commit if head else base

    async def starting_point(self, place: Place) -> str:
        """The commit that a worktree is cut from if this one is its base."""
        return (await self.saved(NO_CALL, place)).tip


def check_write_access(access: Access) -> None:
    if access is Access.READ:
        raise CallFailure(
            Cause.WORKTREE,
            "A worktree needs write access, but the run has read. "
            'Launch it with access: "write", or --access write.',
        )
