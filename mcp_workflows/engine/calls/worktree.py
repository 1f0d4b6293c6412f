"""`worktree()`: makes a worktree, tells how it stands, or turns its work down."""

from dataclasses import replace
from typing import Any

from mcp_workflows.domain.effects import BRANCHES, NO_EFFECT, Effect
from mcp_workflows.domain.errors import Cause, Refusal
from mcp_workflows.domain.events import CallFinished, ErrorsWithdrawn
from mcp_workflows.domain.limits import NAME_CHARS
from mcp_workflows.domain.options import WorktreeOptions, worktree_name
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.verdict import TurnedDown
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import Base, SharedWorktree
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.store.history import Record


class WorktreeWork(Work):
    function = "worktree"
    options: WorktreeOptions

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        name = str(request.subject) if type(request.subject) is int else worktree_name(request.subject)
        self.prompt = self.read_text(name)[:NAME_CHARS]
        self.options = options = self.read_options(WorktreeOptions)
        self.may_write = self.scope.access.can_write
        worktrees = context.worktrees
        self.worktree = worktrees.find(self.prompt, request.script)
        self._into = options.into if isinstance(options.into, str) else None
        if options.into:
            self.worktree = self._target()
        elif options.reject or options.discard:
            if isinstance(self.worktree, Target) and (own := context.changes.worktrees.get(self.prompt)):
                self.worktree = own if own.origin else None
            self._check_can_be_turned_down()
        elif self.worktree is None:
            self.worktree = self._new()
        if self.worktree and (
            (not options.into and self._base() not in (None, self.worktree.base))
            or options.setup not in (None, self.worktree.setup)
        ):
            raise Refusal(
                f"The worktree {one_line(self.prompt, 80)!r} was made with another base or setup. "
                "Leave those out to get it as it is, or choose a new name."
            )

    def key_parts(self) -> list[Any]:
        return [*(base.origin for base in self._parents()), *super().key_parts()]

    async def still_holds(self, record: Record) -> bool:
        is_moved = self.context.plan.earlier.as_it_stands(record) != record.worktree
        return not is_moved and await super().still_holds(record)

    def begin(self, call: Call, earlier: Record | None, *, replayed: bool) -> None:
        super().begin(call, earlier, replayed=replayed)
        if self.options.into and isinstance(self.worktree, Target):
            self.context.worktrees.add_target(self._into, self.worktree)
            self.context.worktrees.add_name(self.worktree, call.script, self.prompt)

    def sees(self) -> Effect:
        bases = self.worktree.bases if self.worktree else ()
        return super().sees() | {
            base.area if isinstance(base, SharedWorktree) else BRANCHES for base in bases
        }

    async def run(self, running: RunningCall) -> dict[str, Any] | None:
        tree, options = self.worktree, self.options
        if tree is None or (options.discard and tree.current is None):
            return None
        if options.discard:
            running.link.effects.add(frozenset({tree.area}), NO_EFFECT)
            await tree.remove(self.place)
        elif isinstance(tree, Target):
            known = tree.current
            await tree.look(self.call.id, self.place, self.scope)
            if known and known.tip != tree.made.tip and self.context.plan.history:
                # Somebody has moved the worktree's branch, so what an earlier run found there is outdated.
                running.link.effects.add(frozenset({tree.area}), NO_EFFECT)
        elif tree.by_script:
            await self.note_setup(running)
            # The worktree is saved although this call is no writer, as its setup or a person may have changed
            # it.
            async with tree.visited(replace(self.visit(running), is_writer=False), saves=True):
                pass
        elif not tree.has_writer_inside:
            await tree.saved(self.call.id, self.place)
        if options.reject:
            tree.learn(TurnedDown(one_line(options.reject, 1000)), self.call.id)
        return tree.value(tree.name if options.into else self.prompt)

    def settle(self, outcome: CallFinished) -> None:
        if outcome.status is not CallStatus.SUCCEEDED:
            return
        recorder, tree = self.context.recorder, self.worktree
        if self.options.reject and tree:
            error = f"The script rejected the worktree {self.prompt}: {self.options.reject}"
            recorder.count_error(error, self.call.line, Cause.MERGE, about=tree.area)
        if self.options.discard:
            self.context.changes.discard(self.prompt)
        if self.options.discard and tree:
            tree.forgive_its_calls()
            recorder.record(ErrorsWithdrawn(tree.area))
            self.context.worktrees.forget(tree)

    def throws(self, outcome: CallFinished) -> bool:
        return outcome.status is not CallStatus.SUCCEEDED

    def _check_can_be_turned_down(self) -> None:
        changes, tree = self.context.changes, self.worktree
        changes.check_ended(self.prompt)
        # A change that was blocked never had a worktree.
        if tree is None and not (self.options.discard and changes.has(self.prompt)):
            self.context.worktrees.named(self.prompt, self.request.script)
        if isinstance(tree, Target):
            raise Refusal(
                f"{one_line(self.prompt, 80)!r} is a branch that work lands on, so it cannot be turned down."
            )
        if tree:
            tree.check_idle("worktree() turns down")

    def _base(self) -> Base:
        found = [
            self.context.worktrees.find(name, self.request.script) or name for name in self.options.bases
        ]
        return tuple(found) if len(found) > 1 else next(iter(found), None)

    def _target(self) -> Target:
        worktrees, options = self.context.worktrees, self.options
        if known := worktrees.target(self._into):
            return known
        if isinstance(start := self._base(), SharedWorktree):
            start.check_idle("worktree() starts from")
        base_name = next(iter(options.bases), None)
        return Target(worktrees.around, self.prompt, self._into, start, options.setup or "", base_name)

    def _new(self) -> SharedWorktree:
        tree = SharedWorktree(self.context.worktrees.around, self.prompt, base=self._base(), by_script=True)
        parents = [base for base in tree.bases if isinstance(base, SharedWorktree)]
        for parent in parents:
            parent.check_idle("worktree() starts from")
        tree.setup = self.options.setup or next((parent.setup for parent in parents if parent.setup), "")
        return tree

    def _parents(self) -> list[SharedWorktree]:
        return (
            [base for base in self.worktree.bases if isinstance(base, SharedWorktree)]
            if self.worktree
            else []
        )
