"""The step of a change that lands it, or brings the branch into its worktree for the writer to mend.

The step is a call of its own, so that a resume tells the writer the same thing again.
"""

from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.effects import BRANCHES, NO_EFFECT, Effect
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.options import Options
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.git.refs import branch_holds, changed_files
from mcp_workflows.workspace.git.running import failing_as
from mcp_workflows.workspace.merging.combining import as_if_built_on, combine, commit_tree
from mcp_workflows.workspace.merging.conflicts import new_markers
from mcp_workflows.workspace.merging.offers import Decision, Offer, Squash, Terms
from mcp_workflows.workspace.merging.queue import BranchQueue
from mcp_workflows.workspace.merging.trailers import changes_touching


@dataclass(frozen=True)
class Arrival:
    """A change that is ready to land."""

    name: str
    tree: SharedWorktree
    target: Target
    gate: Gate | None
    scope: Scope
    squash: Squash
    onto: str | None
    # Holds the change's turn at the files of its last conflict, until the change comes back or ends.
    turn: AsyncExitStack


class LandingWork(Work):
    """Its value is `{outcome, commit, parent, output, files, conflictsWith, follows}`."""

    function = "land"
    needs_slot = False

    def __init__(self, request: Request, context: Context, arrival: Arrival) -> None:
        super().__init__(request, context)
        self.prompt, self.options = f"land {one_line(arrival.name, 200)}", Options()
        self.worktree, self.may_write, self._arrival = arrival.tree, True, arrival
        self.scope = arrival.scope

    def key_parts(self) -> list[Any]:
        arrival, gate = self._arrival, self._arrival.gate
        return [
            arrival.tree.origin,
            arrival.tree.made.tip,
            gate and replace(gate, access=self.scope.access),
            arrival.onto,
        ]

    async def still_holds(self, record: Record) -> bool:
        value, made = record.outcome and record.outcome.value, self._arrival.target.made
        return not value or (
            await branch_holds(Path(made.repository), made.branch, value["commit"])
            and await super().still_holds(record)
        )

    def sees(self) -> Effect:
        return frozenset({self._arrival.tree.area})

    async def run(self, running: RunningCall) -> dict[str, Any]:
        arrival, target = self._arrival, self._arrival.target
        running.link.effects.add(frozenset({arrival.tree.area, BRANCHES}), NO_EFFECT)
        queue = await target.queue(self.call.id, self.place, self.scope)
        self._terms = Terms(arrival.gate, arrival.tree.setup, self.scope, running.link)
        with failing_as(f"{arrival.name} could not be landed on {queue.branch.name}"):
            work = await arrival.tree.saved(self.call.id, self.place)
            if marked := await new_markers(queue.branch.repository, work.tip, work.base):
                output = f"Conflict markers are left in {', '.join(marked)}."
                return _value(Decision("conflict", output=output), await queue.tip())
            offered, decision = await self._offer(queue)
            await arrival.turn.aclose()
            if decision.conflict:
                await arrival.turn.enter_async_context(queue.resolving(decision.conflict.files))
                if decision.head != await queue.tip():
                    offered, decision = await self._offer(queue)
            if decision.outcome == "unjudged":
                raise CallFailure(Cause.UNJUDGED, decision.output)
            if decision.is_on_branch:
                files = await changed_files(queue.branch.repository, decision.parent, decision.commit)
                return _value(decision, decision.commit) | {"files": files}
            return await self._catch_up(queue, decision, offered)

    async def _offer(self, queue: BranchQueue) -> tuple[str, Decision]:
        """Also gives the commit of the followed branch, if that is what could not land."""
        arrival = self._arrival
        squash = replace(arrival.squash, cut_from=arrival.tree.made.base)
        followed = arrival.onto and not squash.follows and await queue.follow(arrival.onto, self._terms)
        if followed and not followed[1].is_on_branch:
            return followed[0].commit, followed[1]
        offer = Offer(
            arrival.name, arrival.tree.made.tip, self._terms, squash, passed_alone=True, can_be_remade=False
        )
        return "", (await queue.offer([offer]))[0]

    async def _catch_up(self, queue: BranchQueue, decision: Decision, followed: str) -> dict[str, Any]:
        tree, repository = self._arrival.tree, queue.branch.repository
        work = tree.made
        commit, accounts = work.tip, []
        for incoming in filter(None, (await as_if_built_on(repository, decision.head, work.base), followed)):
            merged = await combine(repository, incoming, commit)
            if not merged.tree:
                raise CallFailure(
                    Cause.WORKTREE, f"The branch cannot be merged into {tree.name}: {merged.error}"
                )
            accounts.append(merged.account)
            # Along its first parents the change has only its own commits, which are turned down if it is
            # rejected.
            parents = (commit, followed) if incoming == followed else (decision.head, commit)
            commit = await commit_tree(repository, merged.tree, parents, f"Catch up with {queue.branch.name}")
        files = decision.conflict.files if decision.conflict else ()
        others = await changes_touching(repository, work.base, decision.head, files)
        await tree.move(self.call.id, self.place, work.tip, commit, base=decision.head)
        # If both sides only added lines, it was the gate that turned the result down.
        output = "\n".join(filter(None, accounts)) or decision.output
        outcome = "conflict" if any(accounts) else "gate"
        value = _value(decision, decision.head) | {"outcome": outcome, "output": output}
        return value | {"conflictsWith": others, "follows": followed}


def _value(decision: Decision, commit: str) -> dict[str, Any]:
    return {
        "outcome": decision.outcome,
        "commit": commit,
        "parent": decision.parent,
        "output": decision.output,
        "files": [],
        "conflictsWith": [],
        "follows": "",
    }
