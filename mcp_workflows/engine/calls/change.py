"""`change()`: takes one task to a branch. Its writer, reviewer and landing are ordinary calls."""

from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp_workflows.domain.change import Change, ChangeStatus
from mcp_workflows.domain.effects import BRANCHES, NO_EFFECT, Effect
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, CallFailure, Cause, Refusal
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.gate_output import brief_failure
from mcp_workflows.domain.options import ChangeOptions, gate_of
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.domain.silencing import silenced_in
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.calls.change_rounds import Ending, Rounds
from mcp_workflows.engine.calls.changes import about_change
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import NO_CALL, SharedWorktree
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.git.refs import branch_tip, changed_files, diff_text
from mcp_workflows.workspace.git.running import failing_as, git
from mcp_workflows.workspace.merging.offers import Terms
from mcp_workflows.workspace.merging.trailers import task_id
from mcp_workflows.workspace.worktrees.making import has_uncommitted_work

# What a script calls the branch of the changes that name none.
DEFAULT_TARGET = "changes"
_CAUSES: dict[ChangeStatus, Cause] = {
    "blocked": Cause.BLOCKED,
    "rejected": Cause.MERGE,
    "unjudged": Cause.UNJUDGED,
}


class ChangeWork(Work):
    function = "change"
    needs_slot = False
    speaks_of_tip = False
    options: ChangeOptions
    worktree: Target

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        self.prompt = self.read_text(request.subject)
        self.options = options = self.read_options(ChangeOptions)
        self._name = one_line(options.name or options.label or f"change-{task_id(self.prompt)[:8]}", 200)
        self.scope = self.scope_at(options.working_dir, self.scope.access, "workingDir")
        self.worktree = context.worktrees.target(options.into) or self._new_target()
        self._gate = gate_of(options.gate, options.gate_access or self.scope.access)
        after = tuple(dict.fromkeys(one_line(name, 200) for name in options.after))
        into = options.into or DEFAULT_TARGET
        self._asked = Change(self._name, self.prompt, into, after, self._gate.command if self._gate else "")
        context.changes.check_new(self._asked)
        ready = self._ready_work()
        self._is_ready = ready is not None
        self._tree = ready or SharedWorktree(
            context.worktrees.around,
            self._name,
            base=self.worktree,
            setup=options.setup or "",
            by_script=True,
            is_of_change=True,
        )
        self._rounds = Rounds(self._asked, options, request, self._tree, self.worktree, context)
        self.objections += self._rounds.check_writer()

    @property
    def label(self) -> str:
        return self._name

    def key_parts(self) -> list[Any]:
        return [self._name, self._tree.origin] if self._is_ready else [self._name]

    async def still_holds(self, record: Record) -> bool:
        plan, change = self.context.plan, record.outcome and record.outcome.change
        if not (change and change.status and record.worktree) or plan.settings.dry_run:
            return True
        if change.status == "landed":
            return await self.worktree.still_has(record.worktree, change)
        own = plan.earlier.kept_at(change.worktree)
        return not (own and await plan.earlier.is_lost(own))

    def begin(self, call: Call, earlier: Record | None, *, replayed: bool) -> None:
        changes, worktrees = self.context.changes, self.context.worktrees
        if self._is_ready:
            self._asked = replace(changes[self._name], status=None, stage="waiting", after=self._asked.after)
        elif previous := changes.worktrees.get(self._name):
            worktrees.forget(previous)
        changes.worktrees[self._name] = self._tree
        super().begin(call, earlier, replayed=replayed)
        worktrees.add_target(self.options.into, self.worktree)
        self._number = call.id - self.context.recorder.state.started.last_inherited_call
        changes.note(replace(self._asked, calls=(self._number, *self._asked.calls)))
        if replayed and earlier and earlier.outcome and (change := earlier.outcome.change):
            self._take_over(change)

    def sees(self) -> Effect:
        return NO_EFFECT

    async def run(self, running: RunningCall) -> dict[str, Any]:
        changes, name = self.context.changes, self._name
        ending = await self._ending(running)
        changes.update(
            name, **{"stage": "done", **ending.facts, "status": ending.status, "reason": ending.reason}
        )
        return changes[name].as_value()

    def finishing(self, running: RunningCall, outcome: CallFinished) -> None:
        super().finishing(running, outcome)
        changes, tree = self.context.changes, self._tree
        if changes[self._name].status is None:
            changes.update(
                self._name, stage="done", status="unjudged", reason=outcome.message or "It was stopped."
            )
        path = tree.current.path if tree.current else ""
        outcome.change = change = replace(changes[self._name], worktree=path, origin=tree.origin)
        outcome.unsettled |= outcome.cause is None and change.status in ("blocked", "unjudged")

    def settle(self, outcome: CallFinished) -> None:
        change, target = self.context.changes[self._name], self.worktree
        if change.is_done:
            self._tree.forgive_its_calls()
            target.terms = Terms(
                self._gate, self._tree.setup, self.scope, quiet_link(self.context.recorder.warn)
            )
            target.onto = self.options.onto or target.onto
        elif change.status == "ready":
            self._tree.forgive_its_calls()
        elif outcome.status is CallStatus.SUCCEEDED and change.status:
            error = f"The change {self._name} is {change.status}: {brief_failure(change.reason)}"
            self.context.recorder.count_error(
                error, self.call.line, _CAUSES[change.status], about_change(self._name)
            )

    def throws(self, outcome: CallFinished) -> bool:
        return True

    def _ready_work(self) -> SharedWorktree | None:
        """The worktree of the same change, if that was asked for with `land: false` and waits."""
        changes, asked = self.context.changes, self._asked
        earlier = changes[asked.name] if changes.has(asked.name) and self.options.land else None
        if earlier and (earlier.status, earlier.task, earlier.into) == ("ready", asked.task, asked.into):
            return None if earlier.discarded else changes.worktrees[asked.name]
        return None

    def _new_target(self) -> Target:
        options = self.options
        base = options.base or options.onto
        start = (base and self.context.worktrees.find(base, self.request.script)) or base
        if isinstance(start, SharedWorktree):
            start.check_idle("change() starts from")
        around, setup = self.context.worktrees.around, options.setup or ""
        return Target(around, options.into or DEFAULT_TARGET, options.into, start, setup, base)

    def _take_over(self, change: Change) -> None:
        """A replayed change's steps are not replayed, so only its own outcome tells of its worktree."""
        self.context.changes.note(replace(change, calls=(self._number,)))
        if change.origin and not self._is_ready:
            self.context.worktrees.add(self._tree, self.call.script, change.origin)
        if kept := self.context.plan.earlier.kept_at(change.worktree):
            self._tree.note(NO_CALL, replace(kept, left_over=False))

    async def _ending(self, running: RunningCall) -> Ending:
        target, changes = self.worktree, self.context.changes
        if self.context.plan.settings.dry_run:
            await target.pretend(self.call.id, self.place, self.scope)
        else:
            await target.queue(self.call.id, self.place, self.scope)
        changes.update(self._name, repository=target.made.repository)
        for name in self._asked.after:
            if reason := await self._why_blocked_by(name):
                return Ending("blocked", reason)
        async with changes.room, AsyncExitStack() as turn:
            if commit := (await target.landed_as(self._name)).get(task_id(self.prompt)):
                return await self._landed_before(running, commit)
            for name in self._asked.after:
                if why := await target.bring_in(
                    name, Terms(self._gate, self._tree.setup, self.scope, running.link)
                ):
                    base = target.made.base_branch
                    return Ending(
                        "blocked", f"It needs {name}, and {base}, which has that, cannot be merged in. {why}"
                    )
            try:
                if not (running.earlier or self._is_ready) and await self._rounds.has_nothing_to_reduce(
                    running
                ):
                    return Ending("unchanged", "The branch has no failure of these causes.")
                ending = await self._rounds.run(running, self._gate, turn, is_ready=self._is_ready)
            except Refusal as refusal:
                return Ending("unjudged", str(refusal))
            except CallFailure as failure:
                if failure.cause is Cause.BUDGET or failure.cause not in CUT_OFF_CAUSES | {Cause.WORKTREE}:
                    raise
                return Ending("unjudged", failure.message)
            if ending.status == "landed":
                running.link.effects.add(frozenset({target.area, BRANCHES}), NO_EFFECT)
            if ending.status in ("landed", "unchanged"):
                await self._give_worktree_back(running)
            return ending

    async def _give_worktree_back(self, running: RunningCall) -> None:
        """Removes the worktree, unless a person has worked in it, which is likeliest between two runs."""
        if self.context.plan.settings.dry_run or not (work := self._tree.current):
            return
        ours = [each.tip for each in (work, self.context.plan.earlier.kept_at(work.path)) if each]
        with failing_as(f"The branch {work.branch} could not be read"):
            has_moved = await branch_tip(Path(work.repository), work.branch) not in (None, *ours)
        if has_moved or (self.context.plan.history and await has_uncommitted_work(work)):
            running.link.doubt(
                f"{work.path} holds work that was not part of the change {self._name}, so it is kept."
            )
        else:
            await self._tree.remove(self.place)

    async def _why_blocked_by(self, name: str) -> str | None:
        changes = self.context.changes
        # The needed change may have landed in an earlier run.
        if not changes.has(name) and await self.worktree.landed_as(name) and not changes.has(name):
            return None
        if (needed := await changes.ended(name, self._name)) is None:
            raise CallFailure(
                Cause.BLOCKED,
                f"after names {one_line(name, 80)!r}, but no change has that name, "
                "in this run or on the branch.",
            )
        if needed.into != self._asked.into:
            return f"It needs {name}, which lands on {needed.into} and not on {self._asked.into}."
        return None if needed.is_done else f"It needs {name}, which is {needed.status}."

    async def _landed_before(self, running: RunningCall, commit: str) -> Ending:
        repository = Path(self.worktree.made.repository)
        running.link.effects.add(frozenset({self.worktree.area, BRANCHES}), NO_EFFECT)
        with failing_as(f"The commit {commit} could not be read"):
            # A shallow clone may lack the commit's parent.
            parent, *_ = (await git(repository, "rev-parse", f"{commit}^@")).split() or [commit]
            files = await changed_files(repository, parent, commit)
            silenced = tuple(silenced_in(await diff_text(repository, parent, commit)))
        # A kill may have come between the change's landing and the removal of its worktree.
        for left in list(self.context.recorder.state.worktrees.values()) if running.earlier else ():
            is_own = left.is_of_change and left.name == self._name and not left.verdict.rejected
            if is_own and left.left_over and left.kept:
                self._tree.current = left
                await self._give_worktree_back(running)
        facts = {"base": parent, "commit": commit, "changed_files": tuple(files), "silenced": silenced}
        return Ending("landed", facts=facts)
