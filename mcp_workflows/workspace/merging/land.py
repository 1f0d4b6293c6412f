"""Lands a list of worktrees on a branch, for a script's `merge()` and for the `merge` command alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.change import Landing
from mcp_workflows.domain.checks import Judgement, Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import all_of, to_the_end
from mcp_workflows.domain.verdict import Obstacle
from mcp_workflows.domain.worktree import Merge, Rejection, Worktree
from mcp_workflows.workspace.git.refs import is_ancestor, merge_base
from mcp_workflows.workspace.git.running import GitError, failing_as, git
from mcp_workflows.workspace.merging.batch import joint_gate
from mcp_workflows.workspace.merging.branches import Draft
from mcp_workflows.workspace.merging.conflicts import new_markers
from mcp_workflows.workspace.merging.landed import as_they_stand
from mcp_workflows.workspace.merging.offers import Decision, Offer, Squash, Terms
from mcp_workflows.workspace.merging.queue import BranchQueue
from mcp_workflows.workspace.merging.resolving import Resolvers, resolved


@dataclass(frozen=True)
class MergeOrder:
    works: Sequence[Worktree]
    # The chain's other worktrees. Work may be built on one of them.
    others: Sequence[Worktree]
    # Without a gate, the merge takes the one that the work shares.
    terms: Terms
    resolvers: Resolvers | None = None
    is_linear: bool = False
    # A branch to follow.
    onto: str | None = None
    # Between these two commits the branch has only this chain's earlier merges, which can be made again.
    own_merges: tuple[str, str] = ("", "")


async def land(queue: BranchQueue, order: MergeOrder) -> Merge:
    with failing_as(f"The merge into {queue.branch.name} failed"):
        return await _Merging(queue, order).run()


def with_shared_gate(terms: Terms, works: Sequence[Worktree]) -> Terms:
    """Terms with no gate get the one that the work shares, in the folder where the work ran it."""
    gates = [gate for work in works if (gate := work.verdict.held_to)]
    folders = {work.verdict.held_in for work in works if work.verdict.held_to}
    if terms.gate or len(folders) != 1 or any(gate.commands != gates[0].commands for gate in gates):
        return terms
    shared = replace(
        joint_gate(gates).without_aims(),
        access=min([terms.scope.access, *(gate.access for gate in gates)], key=list(Access).index),
        baseline=any(gate.baseline for gate in gates),
        may_drop_tests=any(gate.may_drop_tests for gate in gates),
    )
    return terms.with_gate(shared, folders.pop())


class _Merging:
    def __init__(self, queue: BranchQueue, order: MergeOrder) -> None:
        self._queue, self._order, self._terms = queue, order, order.terms
        self._repository = queue.branch.repository
        self._known: list[Worktree] = []
        self._rejections: dict[str, Rejection] = {}

    async def run(self) -> Merge:
        order, queue = self._order, self._queue
        for work in order.works:
            if Path(work.repository) != self._repository:
                raise CallFailure(
                    Cause.WORKTREE, f"{work.title} belongs to {work.repository}, not {self._repository}."
                )
        # A person's commits on a worktree's branch are part of its work.
        self._known = await to_thread.run_sync(as_they_stand, [*order.works, *order.others])
        works, start = self._known[: len(order.works)], await queue.tip()
        busy = [work for work in works if self._obstacle(work) or self._brings_work(work, works)]
        self._terms = with_shared_gate(self._terms, busy)
        offers = [await self._offer(work) for work in busy if await self._admit(work, start)]
        origin, own_tip = order.own_merges
        if own_tip == start and await self._must_be_remade(origin, start, offers):
            decisions = await self._remake(origin, start, offers)
        else:
            decisions = await self._decide(queue, offers)
        passed = [decision for decision in decisions.values() if decision.is_on_branch]
        for name, decision in decisions.items():
            if decision.outcome != "landed" and decision.outcome != "held":
                self._rejections[name] = Rejection(name, decision.outcome, decision.output)
        # The last decision names a commit that passed, which the tip may no longer be.
        commit, judgement = (passed[-1].head, passed[-1].judgement) if passed else (await queue.tip(), None)
        await self._acquit_what_was_brought_along(busy)
        names = [work.title for work in busy]
        return Merge(
            queue.branch.name,
            commit,
            merged=tuple(name for name in names if name not in self._rejections),
            unchanged=tuple(work.title for work in works if work.title not in names),
            rejected=tuple(
                self._rejections[name] for name in (order.onto, *names) if name and name in self._rejections
            ),
            gate=self._terms.gate if judgement else None,
            check=judgement.result if judgement else None,
            directory=str(self._terms.scope.directory),
        )

    def _obstacle(self, work: Worktree) -> Obstacle | None:
        return work.obstacle_in_merge(has_gate=self._order.terms.gate is not None)

    def _brings_work(self, work: Worktree, offered: Sequence[Worktree]) -> bool:
        """A worktree that changed nothing itself may be the only way in for the work that it was cut from."""
        if work.changed_files:
            return True
        parent = self._cut_from(work)
        return parent is not None and parent not in offered

    def _cut_from(self, work: Worktree) -> Worktree | None:
        parents = (each for each in self._known if each.changed_files and not each.is_target)
        return next((each for each in parents if each.tip == work.base), None)

    async def _admit(self, work: Worktree, start: str) -> bool:
        name = work.title
        if obstacle := self._obstacle(work):
            details = work.note or (work.verdict.gate_output if obstacle.cleared_by == "gate" else "")
            why = f"{obstacle.why[0].upper()}{obstacle.why[1:]}. {details}".strip()
            self._rejections[name] = Rejection(name, obstacle.cause, why)
        elif marked := await new_markers(
            self._repository,
            work.tip,
            await merge_base(self._repository, work.base, start) or work.base,
            start,
        ):
            self._rejections[name] = Rejection(
                name, "conflict", f"It holds conflict markers in {', '.join(marked)}."
            )
        return name not in self._rejections

    async def _offer(self, work: Worktree) -> Offer:
        squash, gate, verdict = None, self._terms.gate, work.verdict
        if self._order.is_linear:
            options = ("--no-show-signature", "--reverse", "--no-merges", "-z", "--format=%B")
            messages = await git(self._repository, "log", *options, f"{work.base}..{work.tip}", "--")
            landed = await self._queue.landed_as(work.title)
            earlier = [task for task in landed if await self._is_earlier_commit(task, work)]
            parent = self._cut_from(work)
            built_on = (
                (work.title, earlier[-1]) if earlier else (parent.title, parent.tip) if parent else None
            )
            squash = Squash("\n\n".join(part.strip() for part in messages.split("\0")), work.tip, built_on)
        passed = bool(gate and verdict.held_to and verdict.held_to.commands == gate.commands)
        return Offer(work.title, work.tip, self._terms, squash, passed and verdict.gate == "passed")

    async def _is_earlier_commit(self, task: str, work: Worktree) -> bool:
        try:
            return await is_ancestor(self._repository, task, work.tip)
        except GitError:
            return False

    async def _decide(self, queue: BranchQueue, offers: Sequence[Offer]) -> dict[str, Decision]:
        """The decisions, in the order in which they were made."""
        decisions: dict[str, Decision] = {}

        async def settle(offer: Offer, decision: Decision) -> None:
            if self._order.resolvers:
                decision = await resolved(queue, offer, decision, self._order.resolvers)
            decisions[offer.name] = decision

        if self._order.onto and (followed := await queue.follow(self._order.onto, self._terms)):
            await settle(*followed)
        first = list(zip(offers, await queue.offer(offers), strict=True))
        decisions.update((offer.name, decision) for offer, decision in first if not decision.conflict)
        await all_of(*(partial(settle, offer, decision) for offer, decision in first if decision.conflict))
        return decisions

    async def _must_be_remade(self, origin: str, tip: str, offers: Sequence[Offer]) -> bool:
        """Whether the branch holds what a fresh run would not land: work that is no longer offered, or that
        fails.
        """
        for line in (
            await git(self._repository, "rev-list", "--first-parent", "--parents", f"{origin}..{tip}")
        ).splitlines():
            commit, _, *merged = line.split()
            if not await self._is_offered(commit, merged, offers):
                return True
        judgement = await self._judge(tip, origin)
        return judgement is not None and judgement.outcome == "failed"

    async def _is_offered(self, commit: str, merged: Sequence[str], offers: Sequence[Offer]) -> bool:
        for offer in offers:
            if merged and await is_ancestor(self._repository, merged[0], offer.commit):
                return True
            if offer.squash and (await self._queue.landed_as(offer.name)).get(offer.squash.task) == commit:
                return True
        return False

    async def _judge(self, commit: str, start: str) -> Judgement | None:
        terms, revision = self._terms, Revision(str(self._repository), commit, self._terms.setup)
        if terms.gate is None:
            return None
        return await self._queue.place.judge(terms.gate, revision, start, terms.scope, terms.link)

    async def _remake(self, origin: str, tip: str, offers: Sequence[Offer]) -> dict[str, Decision]:
        branch, moves = self._queue.branch, list[tuple[Landing, Sequence[Offer], Judgement | None]]()
        draft = Draft(branch, origin)

        async def remember(landing: Landing, landed: Sequence[Offer], judgement: Judgement | None) -> None:
            moves.append((landing, landed, judgement))

        decisions = await self._decide(BranchQueue(draft, self._queue.place, remember), offers)
        if unjudged := next((each for each in decisions.values() if each.outcome == "unjudged"), None):
            raise CallFailure(Cause.UNJUDGED, f"{branch.name} was left as it is. {unjudged.output}")

        async def move() -> None:
            if not await branch.move(tip, draft.commit):
                raise GitError("it was moved meanwhile")
            for each in moves:
                if self._queue.on_move:
                    await self._queue.on_move(*each)

        if draft.commit != tip:
            await to_the_end(move())
            self._terms.link.warn(f"{branch.name} was made again from its base. Its old tip was {tip}.")
        return decisions

    async def _acquit_what_was_brought_along(self, works: Sequence[Worktree]) -> None:
        """Work that failed alone has landed after all if later work was built on it and mended it."""
        for work in works:
            if work.title not in self._rejections or work.tip == work.base or work.unsaved or work.dirty:
                continue
            if work.verdict.rejected == "script" or work.built_on_rejected:
                continue
            carriers = [each for each in works if each.title not in self._rejections]
            if any([await is_ancestor(self._repository, work.tip, each.tip) for each in carriers]):
                del self._rejections[work.title]
