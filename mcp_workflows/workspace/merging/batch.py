"""One round of a branch's queue: combines the work that is ready, gates it together and bisects a failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mcp_workflows.domain.checks import Gate, Judgement, Revision
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.git.objects import tree_of
from mcp_workflows.workspace.git.refs import commit_message, is_ancestor
from mcp_workflows.workspace.git.running import git
from mcp_workflows.workspace.merging.combining import (
    Combination,
    as_if_built_on,
    combine,
    commit_tree,
)
from mcp_workflows.workspace.merging.conflicts import Conflict, with_both_additions
from mcp_workflows.workspace.merging.offers import Decision, Offer
from mcp_workflows.workspace.merging.trailers import LandedChanges, with_trailers

# On a branch that fails by itself, it is worth looking for a cure only among this few offers.
_FEW = 3


@dataclass(frozen=True)
class _Step:
    """One piece of work on top of `parent`. If it adds nothing, `commit` is that parent."""

    offer: Offer
    parent: str
    commit: str
    tree: str
    # The conflict that was settled by keeping the lines of both sides. Only a gate can tell if that is right.
    guessed: Combination | None = None


class Batch:
    """Decides on some offers, and moves no branch. `head` is always `start` or a commit that passed."""

    def __init__(
        self,
        repository: Path,
        branch: str,
        start: str,
        place: Place,
        identity: Sequence[str],
        landed: LandedChanges,
    ) -> None:
        self.head = self._start = start
        self.decisions: dict[Offer, Decision] = {}
        # The verdict on `head`, once a gate has passed it.
        self.judgement: Judgement | None = None
        self._repository, self._branch = repository, branch
        self._place, self._identity, self._landed = place, identity, landed
        self._tree = ""
        self._accepted: list[_Step] = []
        self._clashes: dict[Offer, tuple[str, Combination]] = {}

    async def decide(self, offers: Sequence[Offer]) -> None:
        """All of `offers` have the same gate, but for what each must fix or leave alone."""
        self._tree = await tree_of(self._repository, self.head)
        waiting = list(offers)
        while waiting:
            await self._try_together(waiting)
            waiting = [offer for offer in waiting if offer not in self.decisions]
            # What the others clashed with has been rejected, or more has landed since.
            for offer in [offer for offer in waiting if self._clashes[offer][0] == self.head]:
                await self._decide_conflict(offer, self._clashes[offer][1])
                waiting.remove(offer)

    async def _try_together(self, offers: Sequence[Offer]) -> None:
        steps: list[_Step] = []
        for offer in offers:
            if step := await self._step(offer, steps):
                steps.append(step)
        if not steps:
            return
        offers = [step.offer for step in steps]
        judgement = await self._judge(steps[-1].commit, offers)
        if judgement and judgement.has_replaced_tests and len(steps) > 1:
            # One piece of work's new tests must not hide that another has dropped some.
            await self._halve(steps)
        elif judgement is None or judgement.outcome == "passed":
            await self._accept(steps, judgement)
        elif judgement.outcome == "unjudged":
            self._reject(offers, Decision("unjudged", output=judgement.message, judgement=judgement))
        elif len(steps) == 1 and (guessed := steps[0].guessed):
            await self._decide_conflict(offers[0], guessed)
        elif not self._is_worth_halving(offers) and await self._branch_fails(offers):
            said = (
                f"The gate also fails on {self._branch} without this work, so the work may not be the cause."
            )
            self._reject(
                offers, Decision("gate", output=f"{said}\n\n{judgement.message}", judgement=judgement)
            )
        elif len(steps) == 1:
            self._reject(offers, Decision("gate", output=judgement.message, judgement=judgement))
        else:
            await self._halve(steps)

    async def _halve(self, steps: Sequence[_Step]) -> None:
        await self._judge_ahead(steps)
        offers = [step.offer for step in steps]
        await self._try_together(offers[: len(offers) // 2])
        await self._try_together(offers[len(offers) // 2 :])

    async def _judge_ahead(self, steps: Sequence[_Step]) -> None:
        """Judges at once the candidates that halving may come to. A tree's results are remembered."""
        lengths, spans = [], [(0, len(steps))]
        for start, end in spans:
            if end - start > 1:
                lengths.append(middle := (start + end) // 2)
                spans += [(start, middle), (middle, end)]
        if len(lengths) > 1 and (spare := await self._place.spare_checks()) > 1:
            offers = [step.offer for step in steps]
            await all_of(*(partial(self._judge, steps[n - 1].commit, offers[:n]) for n in lengths[:spare]))

    @staticmethod
    def _is_worth_halving(offers: Sequence[Offer]) -> bool:
        return len(offers) > 1 and (len(offers) <= _FEW or any(offer.passed_alone for offer in offers))

    async def _branch_fails(self, offers: Sequence[Offer]) -> bool:
        terms = offers[0].terms
        if self.judgement or not terms.gate or terms.gate.baseline:
            return False
        revision = Revision(str(self._repository), self.head, terms.setup)
        alone = await self._place.judge(
            terms.gate.without_aims(), revision, self.head, terms.scope, terms.link
        )
        return alone.outcome == "failed"

    async def _judge(self, commit: str, offers: Sequence[Offer]) -> Judgement | None:
        terms = offers[0].terms
        if not (gates := [offer.terms.gate for offer in offers if offer.terms.gate]):
            return None
        revision = Revision(str(self._repository), commit, terms.setup)
        return await self._place.judge(joint_gate(gates), revision, self.head, terms.scope, terms.link)

    async def _accept(self, steps: list[_Step], judgement: Judgement | None) -> None:
        last = steps[-1]
        if judgement and judgement.commit != last.commit:
            # The gate regenerated tracked files, and what passed is what lands.
            tree, commit = await tree_of(self._repository, judgement.commit), judgement.commit
            if last.offer.squash and last.commit != last.parent:
                commit = await self._commit(last.offer, last.parent, tree)
            steps[-1] = last = replace(last, commit=commit, tree=tree)
        self.head, self._tree = last.commit, last.tree
        self.judgement = judgement and replace(judgement, commit=last.commit)
        self._accepted += steps
        for step in steps:
            self.decisions[step.offer] = Decision(
                "held" if step.commit == step.parent else "landed", step.commit, step.parent
            )

    def _reject(self, offers: Sequence[Offer], decision: Decision) -> None:
        self.decisions.update(dict.fromkeys(offers, replace(decision, head=self.head)))

    async def _decide_conflict(self, offer: Offer, clash: Combination) -> None:
        work = offer.resolves[0] if offer.resolves else offer.commit
        message = f"Merge {offer.name}, with its conflicts"
        commit = clash.tree and await commit_tree(self._repository, clash.tree, (self.head, work), message)
        conflict = Conflict(
            offer.name, self.head, work, commit, clash.tree, tuple(clash.conflicts), clash.account
        )
        self._reject([offer], Decision("conflict", output=clash.account, conflict=conflict))

    async def _step(self, offer: Offer, before: Sequence[_Step]) -> _Step | None:
        """None if the work clashes with what is before it."""
        head, tree = (before[-1].commit, before[-1].tree) if before else (self.head, self._tree)
        ours, squash = head, offer.squash
        if squash and squash.task in self._landed.tasks(offer.name):
            return _Step(offer, head, head, tree)
        if squash and squash.built_on and self._holds(*squash.built_on, before):
            # Git cannot know that the branch holds that work.
            ours = await as_if_built_on(self._repository, head, squash.built_on[1])
        elif squash and squash.cut_from:
            # The user may have rebased the branch, or taken commits off it.
            ours = await as_if_built_on(self._repository, head, squash.cut_from)
        merged, guessed = await combine(self._repository, ours, offer.commit), None
        if not merged.is_clean:
            both = await with_both_additions(self._repository, merged) if offer.terms.gate else None
            if both is None:
                self._clashes[offer] = head, merged
                return None
            merged, guessed = Combination(both), merged
        if merged.tree == tree and not guessed:
            needed = squash.follows if squash else offer.commit
            if not needed or await is_ancestor(self._repository, needed, head):
                return _Step(offer, head, head, tree)
        return _Step(offer, head, await self._commit(offer, head, merged.tree), merged.tree, guessed)

    def _holds(self, name: str, task: str, before: Sequence[_Step]) -> bool:
        offers = (step.offer for step in (*self._accepted, *before))
        return task in self._landed.tasks(name) or any(
            each.squash and each.squash.task == task for each in offers
        )

    async def _commit(self, offer: Offer, head: str, tree: str) -> str:
        repository = self._repository
        if squash := offer.squash:
            parents = [head]
            if squash.follows and not await is_ancestor(repository, squash.follows, head):
                parents.append(squash.follows)
            message = with_trailers(squash.message, offer.name, squash.task)
            return await commit_tree(repository, tree, parents, message, self._identity)
        work, resolved = offer.resolves or (offer.commit, ())
        shown = await git(
            repository, "log", "--no-walk=unsorted", "--no-show-signature", "--format=%ct %s", work, head
        )
        dates, subjects = zip(*(line.split(" ", 1) for line in shown.split("\n")), strict=True)
        text = one_line(f"Merge {offer.name}: {subjects[0].removeprefix(f'{offer.name}: ')}", 72)
        if resolved:
            text += f"\n\nAn agent resolved conflicts in {', '.join(resolved)}."
        message = await commit_message(repository, text, head, tree)
        # The commit is dated by its parents, so that a branch which is made again from the same work is the
        # same.
        return await commit_tree(
            repository, tree, (head, work), message, self._identity, max(map(int, dates))
        )


def joint_gate(gates: Sequence[Gate]) -> Gate:
    """One gate for several pieces of work.

    It must fix what any must fix, and may change what any may change.
    """
    return replace(
        gates[0],
        fixes=tuple(dict.fromkeys(name for gate in gates for name in gate.fixes)),
        protect_checks=tuple(
            each for each in gates[0].protect_checks if all(each in gate.protect_checks for gate in gates)
        ),
        protect=tuple(glob for glob in gates[0].protect if all(glob in gate.protect for gate in gates)),
    )
