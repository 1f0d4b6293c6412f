"""A branch's queue. Work that is ready together is gated together, and lands while others still work."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio

from mcp_workflows.domain.change import Counts, Landing
from mcp_workflows.domain.checks import Judgement, Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.workspace.git.refs import is_ancestor, missing_identity
from mcp_workflows.workspace.git.running import failing_as, git
from mcp_workflows.workspace.merging.batch import Batch
from mcp_workflows.workspace.merging.branches import Branch
from mcp_workflows.workspace.merging.offers import Decision, Offer, Terms
from mcp_workflows.workspace.merging.trailers import LandedChanges

# Is told of each move, with the offers that it landed, and the gate's verdict if there was a gate.
OnMove = Callable[[Landing, Sequence[Offer], Judgement | None], Awaitable[None]]
BeforeMove = Callable[[Landing], Awaitable[None]]


class BranchQueue:
    """The branch only moves forward, and only to a commit that passed.

    The queue has no task of its own. Whoever gets the turn decides every waiting offer, those of others too.
    """

    def __init__(
        self,
        branch: Branch,
        place: Place,
        on_move: OnMove | None = None,
        before_move: BeforeMove | None = None,
    ) -> None:
        self.branch, self.place, self.on_move, self._before_move = branch, place, on_move, before_move
        self._turn, self._reading = anyio.Lock(), anyio.Lock()
        self._waiting: list[Offer] = []
        self._decided: dict[Offer, Decision] = {}
        self._landed = LandedChanges(branch.repository)
        self._identity: list[str] | None = None
        self._being_resolved: dict[str, anyio.Event] = {}

    async def offer(self, offers: Sequence[Offer]) -> list[Decision]:
        """Raises `CallFailure` if git fails or the branch cannot move."""
        self._waiting += offers
        try:
            async with self._turn:
                while undecided := [offer for offer in offers if offer not in self._decided]:
                    with failing_as(f"The merge into {self.branch.name} failed"):
                        await self._decide_all_like(undecided[0])
            return [self._decided[offer] for offer in offers]
        finally:
            for offer in offers:
                self._waiting.remove(offer)
                self._decided.pop(offer, None)

    async def tip(self) -> str:
        with failing_as(f"The branch {self.branch.name} could not be read"):
            if tip := await self.branch.tip():
                return tip
        raise CallFailure(Cause.WORKTREE, f"The branch {self.branch.name} was deleted. Resume the run.")

    async def landed_as(self, name: str, tip: str = "") -> dict[str, str]:
        """The commit of each task that the branch, or its history up to `tip`, holds under that name."""
        async with self._reading:
            with failing_as(f"The history of {self.branch.name} could not be read"):
                await self._landed.read(tip or await self.tip())
            return self._landed.tasks(name)

    async def follow(self, other: str, terms: Terms) -> tuple[Offer, Decision] | None:
        """Merges in what the branch `other` has gained. None if it has gained nothing."""
        repository = self.branch.repository
        with failing_as(f"onto names {other!r}, which is no branch or commit"):
            commit = await git(repository, "rev-parse", "--verify", "--end-of-options", f"{other}^{{commit}}")
            if await is_ancestor(repository, commit, await self.tip()):
                return None
        # The user's own commits may change protected files and drop tests.
        gate = terms.gate and replace(terms.gate.for_anyone(), may_drop_tests=True)
        offer = Offer(other, commit, replace(terms, gate=gate))
        return offer, (await self.offer([offer]))[0]

    @asynccontextmanager
    async def resolving(self, files: Collection[str]) -> AsyncIterator[None]:
        """Conflicts in one file take turns, or each resolution would clash with the one before it."""
        while busy := next(
            (self._being_resolved[name] for name in files if name in self._being_resolved), None
        ):
            await busy.wait()
        done = anyio.Event()
        self._being_resolved.update(dict.fromkeys(files, done))
        try:
            yield
        finally:
            for name in files:
                del self._being_resolved[name]
            done.set()

    async def _decide_all_like(self, first: Offer) -> None:
        repository, start = self.branch.repository, await self.tip()
        if self._identity is None:
            self._identity = await missing_identity(repository)
        offers = [each for each in self._waiting if each not in self._decided and _kind(each) == _kind(first)]
        if any(offer.squash for offer in offers):
            await self.landed_as(first.name, start)
        batch = Batch(repository, self.branch.name, start, self.place, self._identity, self._landed)
        await batch.decide(offers)
        landed = [offer for offer, decision in batch.decisions.items() if decision.outcome == "landed"]
        landing = await self._landing(batch, start, first.terms, landed) if batch.head != start else None
        if landing and self._before_move:
            await self._before_move(landing)
        # An offer that was taken back meanwhile must not land, so the others are tried again without it.
        if all(offer in self._waiting for offer in landed):
            await to_the_end(self._conclude(batch, landing, landed))

    async def _landing(self, batch: Batch, start: str, terms: Terms, landed: Sequence[Offer]) -> Landing:
        before = await self._before(terms, start)
        return Landing(
            time.time(),
            str(self.branch.repository),
            self.branch.name,
            start,
            batch.head,
            tuple(offer.name for offer in landed),
            terms.gate.command if terms.gate else "",
            Counts.of(before),
            Counts.of(batch.judgement),
        )

    async def _conclude(self, batch: Batch, landing: Landing | None, landed: Sequence[Offer]) -> None:
        if landing:
            if not await self.branch.move(landing.base, landing.commit):
                return
            if self.on_move:
                # The move may have waited for calls that were looking at the branch.
                await self.on_move(replace(landing, at=time.time()), landed, batch.judgement)
        for offer, decision in batch.decisions.items():
            if offer in self._waiting:
                self._decided[offer] = (
                    replace(decision, head=batch.head, judgement=batch.judgement)
                    if decision.is_on_branch
                    else decision
                )

    async def _before(self, terms: Terms, start: str) -> Judgement | None:
        """Only a gate with a baseline has surely been run on the start, so that asking costs nothing."""
        if not (terms.gate and terms.gate.baseline):
            return None
        revision = Revision(str(self.branch.repository), start, terms.setup)
        return await self.place.judge(terms.gate.without_aims(), revision, start, terms.scope, terms.link)


def _kind(offer: Offer) -> object:
    """Offers of one kind can be gated together."""
    terms = offer.terms
    return terms.gate and replace(terms.gate, fixes=(), protect=()), terms.setup, terms.scope.directory
