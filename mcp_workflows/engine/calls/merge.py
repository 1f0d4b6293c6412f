"""`merge()`: lands worktrees on one branch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from anyio import to_thread
from pydantic.alias_generators import to_camel

from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.errors import Cause, Refusal
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.gate_output import brief_failure
from mcp_workflows.domain.options import AgentOptions, MergeOptions, gate_of, read_options
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.verdict import Began, Judged, LeftOut, Merged
from mcp_workflows.domain.worktree import Merge, Worktree
from mcp_workflows.engine.calls.resolvers import MergeResolvers
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.git.refs import branch_holds
from mcp_workflows.workspace.merging.land import MergeOrder, land, with_shared_gate
from mcp_workflows.workspace.merging.landed import as_they_stand
from mcp_workflows.workspace.merging.offers import Terms

_NOT_FOR_RESOLVERS = frozenset({"resume", "operator", "fork", "worktree", "isolation", "working_dir"})


class MergeWork(Work):
    function = "merge"
    # A merge's gates queue by the machine's cores, and its resolvers take slots of their own.
    needs_slot = False
    speaks_of_tip = False
    options: MergeOptions
    worktree: Target | None

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        names = self.read_words("the names of worktrees")
        self.options = options = self.read_options(MergeOptions)
        self.may_write = self.scope.access.can_write
        self._candidates = self._named(names)
        self._is_unsettled = False
        if isinstance(options.resolve, dict):
            resolver, _ = read_options(AgentOptions, "agent", options.resolve)
            if unfit := _NOT_FOR_RESOLVERS & resolver.model_fields_set:
                raise Refusal(
                    f"The agents of resolve get worktrees of their own. Leave {to_camel(min(unfit))} out."
                )
        for tree in self._candidates.values():
            tree.check_idle("merge() takes")
        self._setup = next((tree.setup for tree in self._candidates.values() if tree.setup), "")
        self._target = (options.into and context.worktrees.target(options.into)) or self._new_target()
        self.worktree = self._target if names else None

    def key_parts(self) -> list[Any]:
        return [*map(_merge_state, self._candidates.values()), *super().key_parts()]

    async def still_holds(self, record: Record) -> bool:
        """Whether the branch still holds what the merge landed, and all of that work may still land."""
        value = record.outcome and record.outcome.value
        if not value:
            return True
        if not (record.worktree and value["commit"]):
            # Such a merge only asks git, so running it again is free.
            return False
        if not await branch_holds(Path(record.worktree.repository), value["branch"], value["commit"]):
            return False
        landed = {*value["merged"], *value["unchanged"]}
        works = [tree.current for name, tree in self._candidates.items() if tree.current and name in landed]
        standing = await to_thread.run_sync(as_they_stand, [*works, *self._others(works)])
        return not any(
            work.built_on_rejected or work.dirty or work.unsaved for work in standing[: len(works)]
        )

    async def run(self, running: RunningCall) -> dict[str, Any]:
        target, options, call = self._target, self.options, self.call.id
        if not self._candidates:
            tip = await target.tip_if_usable(self.scope)
            return Merge("", tip or "").as_value() | {"branch": options.into}
        if self.context.plan.settings.dry_run:
            made = await target.pretend(call, self.place, self.scope)
            return Merge(made.branch, made.base, tuple(self._candidates)).as_value()
        await running.link.before_tool("command")
        queue = await target.queue(call, self.place, self.scope)
        works = [await self._saved(name, tree) for name, tree in self._candidates.items()]
        target.setup = target.setup or self._setup
        terms = Terms(gate_of(options.gate, self.scope.access), target.setup, self.scope, running.link)
        given = options.resolve if isinstance(options.resolve, dict) else {}
        resolvers = MergeResolvers(
            running, self.context, given, with_shared_gate(terms, works).gate, target.setup
        )
        order = MergeOrder(
            works,
            self._others(works),
            terms,
            resolvers if options.resolve is not False else None,
            is_linear=options.history == "linear",
            onto=options.onto,
            own_merges=target.take_own_merges(),
        )
        merge = await land(queue, order)
        await target.look(call, self.place, self.scope)
        if merge.gate:
            passed = Judgement("passed", merge.commit, result=merge.check)
            target.learn(Judged(merge.gate, passed, merge.directory), call)
        target.terms, target.onto = terms.with_gate(merge.gate, merge.directory), options.onto or target.onto
        self._is_unsettled = resolvers.has_failed or any(each.cause == "unjudged" for each in merge.rejected)
        return merge.as_value()

    def finishing(self, running: RunningCall, outcome: CallFinished) -> None:
        super().finishing(running, outcome)
        outcome.unsettled |= self._is_unsettled

    def settle(self, outcome: CallFinished) -> None:
        if outcome.status is not CallStatus.SUCCEEDED or not self.worktree:
            return
        value, target = outcome.value, self._target
        if target.terms is None and target.current:
            gate, link = gate_of(self.options.gate, self.scope.access), quiet_link(self.context.recorder.warn)
            target.terms = with_shared_gate(Terms(gate, self._setup, self.scope, link), [target.current])
            target.onto = self.options.onto
        for name in value["merged"]:
            if (tree := self._candidates.get(name)) and not tree.writers:
                tree.learn(Merged())
        for rejection in value["rejected"]:
            name, cause = rejection["name"], rejection["cause"]
            if (tree := self._candidates.get(name)) and not tree.writers:
                tree.learn(LeftOut(cause))
            self.context.recorder.count_error(
                f"merge() left {name} out of {value['branch']} ({cause}): "
                f"{brief_failure(rejection['output'])}",
                self.call.line,
                Cause.UNJUDGED if cause == "unjudged" else Cause.MERGE,
                about=tree.area if tree else "",
            )

    def throws(self, outcome: CallFinished) -> bool:
        return True

    def _named(self, names: tuple[str, ...]) -> dict[str, SharedWorktree]:
        """The worktrees by the names that the script gave.

        A label that several share stands for all of them.
        """
        worktrees, found = self.context.worktrees, dict[SharedWorktree, str]()
        for name in names:
            trees = worktrees.all_named(name, self.request.script)
            works = [tree for tree in trees if not isinstance(tree, Target)]
            first, *others = works or trees or [worktrees.named(name, self.request.script)]
            for tree, title in ((first, name), *((other, other.name) for other in others)):
                found.setdefault(tree, title)
        return {title: tree for tree, title in found.items()}

    def _new_target(self) -> Target:
        roots = [tree.root for tree in self._candidates.values()]
        bases = {root.current.base: root.base for root in roots if root.current}
        base, named = bases.popitem() if len(bases) == 1 else (None, None)
        into, around = self.options.into, self.context.worktrees.around
        return Target(
            around, into or "merge", into, base, self._setup, named if isinstance(named, str) else None
        )

    async def _saved(self, name: str, tree: SharedWorktree) -> Worktree:
        if tree.current is None:
            # The worktree was never made, so it has no work and is rejected.
            made = self._target.made
            return Worktree(made.repository, name, "", made.base, name=name).after(Began())
        return replace(await tree.saved(self.call.id, self.place), name=name)

    def _others(self, works: list[Worktree]) -> list[Worktree]:
        paths = {work.path for work in works}
        return [
            each
            for each in self.context.recorder.state.worktrees.values()
            if each.kept and each.path not in paths
        ]


def _merge_state(tree: SharedWorktree) -> object:
    """All that a merge's verdict on a worktree depends on."""
    if (now := tree.current) is None:
        return None
    return [tree.origin, now.tip, now.verdict.gate, now.verdict.unfinished, now.verdict.rejected == "script"]
