"""A run's requests to the client: pushed on 2025 protocols, carried by tool calls or tasks after them.

A client that refuses one request in a tool call drops the whole round and tells the server nothing. So a
request is only lent out. If the client comes back without it, it is offered once more, alone, and then
it fails. Each refusal costs the assistant a failed tool call, so after a few in a row nothing more is asked.
A task has no rounds: it shows each request until that is answered or its time is up.
"""

import itertools
import math
import time
from dataclasses import dataclass, field
from typing import Any

import anyio
import mcp_types as types
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

Request = types.CreateMessageRequest | types.ElicitRequest

# A client that waits on a run twice at once must not seem to have dropped the first round.
LEASE_SECONDS = 3
_REFUSALS_IN_A_ROW = 3
_keys = itertools.count(1)


class Unanswered(Exception):
    """The message completes the sentence "The client …"."""


@dataclass(eq=False)
class _Offer:
    request: Request
    timeout: anyio.CancelScope
    seconds: float
    settled: anyio.Event = field(default_factory=anyio.Event)
    outcome: BaseModel | Unanswered | None = None
    lent_at: float | None = None
    times_lent: int = 0
    in_task: bool = False

    @property
    def is_question(self) -> bool:
        return isinstance(self.request, types.ElicitRequest)

    def start_clock(self) -> None:
        self.timeout.deadline = anyio.current_time() + self.seconds

    def settle(self, outcome: BaseModel | Unanswered) -> None:
        self.outcome = outcome
        self.settled.set()


class ClientRequests:
    """Gets one run's requests to the client. Each is answered once or raises `Unanswered`."""

    def __init__(self, session: ServerSession | None) -> None:
        """With no session to push on, requests wait to be carried."""
        self.offered = anyio.Event()
        # Whether the run stands still unless this client keeps asking about it.
        self.need_polls = False
        self._session = session
        self._offers: dict[str, _Offer] = {}
        self._refusals = 0

    @property
    def in_doubt(self) -> bool:
        """Whether something was lent and has not come back."""
        return any(offer.times_lent for offer in self._open().values())

    async def send(
        self, request: Request, result_type: type[BaseModel], seconds: float = math.inf, key: str = ""
    ) -> dict[str, Any]:
        """`seconds` count from when the client gets the request. Raises `Unanswered`."""
        try:
            with anyio.fail_after(seconds if self._session else None) as timeout:
                if self._session:
                    result = await self._session.send_request(request, result_type)
                else:
                    result = await self._carried(key or str(next(_keys)), _Offer(request, timeout, seconds))
        except TimeoutError:
            raise Unanswered(f"did not answer within {seconds:g} s") from None
        except MCPError as error:
            raise Unanswered(f"refused: {error.message}") from None
        except ValidationError as error:
            raise Unanswered(f"gave a malformed answer: {error.errors()[0]['msg']}") from None
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def _carried(self, key: str, offer: _Offer) -> BaseModel:
        self._offers[key] = offer
        self.need_polls |= not offer.is_question
        self.offered.set()
        self._heed_refusals()
        try:
            await offer.settled.wait()
        finally:
            del self._offers[key]
        if isinstance(offer.outcome, Unanswered):
            raise offer.outcome
        assert offer.outcome is not None
        return offer.outcome

    def settle(self, responses: types.InputResponses) -> None:
        for key, response in responses.items():
            if (offer := self._offers.get(key)) and not offer.settled.is_set():
                offer.settle(response)
                self._refusals = 0

    def outstanding(self) -> types.InputRequests:
        """What a task shows. No tool call carries these afterwards, or the client would be asked twice."""
        shown = {key: offer for key, offer in self._open().items() if offer.lent_at is None}
        for offer in shown.values():
            if not offer.in_task:
                offer.in_task = True
                offer.start_clock()
        return {key: offer.request for key, offer in shown.items()}

    def reclaim(self, returned_at: float) -> None:
        """The client made a new call at `returned_at`, so it has dropped what it was lent before."""
        for offer in self._open().values():
            if offer.lent_at and offer.lent_at < min(returned_at, time.monotonic() - LEASE_SECONDS):
                offer.lent_at = None
                if offer.is_question or offer.times_lent > 1:
                    offer.settle(Unanswered("refused the request, or dropped it twice"))
                    self._refusals += not offer.is_question
        self._heed_refusals()

    def _heed_refusals(self) -> None:
        if self._refusals >= _REFUSALS_IN_A_ROW:
            for offer in self._open().values():
                offer.settle(Unanswered(f"refused {self._refusals} requests in a row"))

    def lend(self) -> types.InputRequests:
        """What a tool call carries in its next round."""
        if self.offered.is_set():
            self.offered = anyio.Event()
        ready = {key: offer for key, offer in self._open().items() if not (offer.lent_at or offer.in_task)}
        again = [key for key, offer in ready.items() if offer.times_lent]
        if any(offer.lent_at and offer.times_lent > 1 for offer in self._open().values()):
            return {}
        # A round is answered as a whole, so a person's dialog would use up the deadlines of the rest.
        questions = [key for key, offer in ready.items() if offer.is_question]
        lent = {key: ready[key] for key in again[:1] or questions[:1] or ready}
        for offer in lent.values():
            offer.lent_at = time.monotonic()
            offer.times_lent += 1
            offer.start_clock()
        return {key: offer.request for key, offer in lent.items()}

    def _open(self) -> dict[str, _Offer]:
        return {key: offer for key, offer in self._offers.items() if not offer.settled.is_set()}
