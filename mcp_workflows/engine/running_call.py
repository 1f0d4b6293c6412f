"""One live call's life: its start, its stops and its outcome. What it does is up to its kind."""

import logging
import math
from functools import cached_property
from typing import Any, Protocol

import anyio

from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.effects import Effect
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.usage import NO_USAGE
from mcp_workflows.engine.call import Call, Rerun
from mcp_workflows.engine.turns.backoff import Outage
from mcp_workflows.engine.turns.link import CallLink
from mcp_workflows.engine.turns.shared import Shared

logger = logging.getLogger(__name__)


class Job(Protocol):
    """What the scheduler and a running call need of a kind of call."""

    # A call that only waits for a person or for other calls takes no slot.
    needs_slot: bool

    def sees(self) -> Effect:
        """The areas that the call looks at from its start."""

    async def run(self, running: "RunningCall") -> Any:
        """Gives the call's value. Raises `CallFailure`."""

    def finishing(self, running: "RunningCall", outcome: CallFinished) -> None:
        """Adds what only this kind of call knows to an outcome that is about to be journaled."""


class FailureWithValue(CallFailure):
    """A failure, so that it is never replayed, whose value the script gets all the same."""

    def __init__(self, cause: Cause, message: str, value: Any) -> None:
        super().__init__(cause, message)
        self.value = value


class RunningCall:
    """A call that is not replayed. `run` does it and returns its outcome, which is journaled exactly once.

    It alone changes its own state: others ask it to stop, start again or take a message.
    """

    def __init__(self, call: Call, job: Job, rerun: Rerun, priority: int, shared: Shared) -> None:
        self.call, self.job, self.priority = call, job, priority
        self.earlier, self.finds_edits = rerun.earlier, rerun.finds_edits
        self.started = False
        # What this call's steps have used.
        self.usage_of_steps = NO_USAGE
        # One of this call's steps was answered by the mock model, so a resume must not reuse this one.
        self.rests_on_placeholders = False
        self._carried_on = rerun.earlier
        self._shared, self._recorder = shared, shared.recorder
        self._stopping: anyio.CancelScope | None = None
        # How it was asked to end. RUNNING starts it again.
        self._ending: CallStatus | None = None
        self._value: Any = None

    @cached_property
    def link(self) -> CallLink:
        """Made on first use, as thousands of calls may be waiting in the queue."""
        return CallLink(self.call, self._carried_on, self.priority, self._shared)

    @property
    def changes(self) -> dict[str, float]:
        """The position by which it had changed each area: infinity for what it did in this run."""
        before: dict[str, float] = {}
        if earlier := self._carried_on:
            before = {**earlier.changed} if earlier.outcome else dict.fromkeys(earlier.changed, math.inf)
        return before | dict.fromkeys(self.link.effects.changed, math.inf)

    @property
    def needs_model(self) -> bool:
        return bool(self.call.agent) and not (self.earlier and self.earlier.answered)

    @property
    def is_ending(self) -> bool:
        return self._ending not in (None, CallStatus.RUNNING)

    def must_exit(self) -> bool:
        return self._ending is CallStatus.UNCERTAIN

    def start(self) -> None:
        """`run` must follow."""
        earlier, self.started = self.earlier, True
        after_crash = bool(earlier and earlier.started and not earlier.outcome)
        self._started = self.link.effects.start(self.job.sees(), after_crash=after_crash)
        self._recorder.record(self._started)
        self.link.mark()

    def stop(self, ending: CallStatus, value: Any = None) -> None:
        """Asks a call that has started to end with that status, or with RUNNING to start afresh."""
        self._ending, self._value = ending, value
        if self._stopping:
            self._stopping.cancel()

    def tell(self, message: str) -> None:
        self.link.inbox.put(self.link.masked(message))

    def start_afresh(self, why: str) -> None:
        self.link.record(Entry("note", why))
        self._recorder.record(self._started)
        self.earlier = None
        self.link.start_afresh()

    async def run(self) -> CallFinished:
        try:
            while not self.is_ending:
                if self._ending:
                    self._ending = None
                    self.start_afresh("Started again on request.")
                with anyio.CancelScope() as self._stopping:
                    return self.finish(CallStatus.SUCCEEDED, await self._work())
            return self.finish(self._ending or CallStatus.STOPPED, self._value)
        except CallFailure as failure:
            value = failure.value if isinstance(failure, FailureWithValue) else None
            return self.finish(CallStatus.FAILED, value, failure)
        except Exception as error:
            logger.exception("Call %s broke", self.call.id)
            return self.finish(
                CallStatus.FAILED, None, CallFailure(Cause.INTERNAL, f"{type(error).__name__}: {error}")
            )
        finally:
            self.link.release_budget()
            self.link.seat.give_up()

    async def _work(self) -> Any:
        await self.link.stored()
        try:
            return await self.job.run(self)
        finally:
            if self.link.effects.must_check_scratch:
                await to_the_end(self.link.effects.check_scratch())

    def finish(
        self, status: CallStatus, value: Any = None, failure: CallFailure | None = None
    ) -> CallFinished:
        """Journals the outcome. Others use this only for a call that never started."""
        call, link = self.call, self.link
        outcome = CallFinished(
            call.id, status, link.masked(value), None, "", link.usage, link.model, link.tool_calls
        )
        outcome.hurried = link.inbox.hurried
        outcome.usage_of_steps = self.usage_of_steps
        if failure:
            outcome.cause, outcome.message = failure.cause, link.masked(failure.message)
            outcome.unsettled = isinstance(failure, Outage)
        elif status is CallStatus.SKIPPED:
            outcome.message = "The call was skipped on request."
        outcome.unsettled |= self.rests_on_placeholders and not failure
        self.job.finishing(self, outcome)
        # The job refers back to this call. Such cycles would pile up until a collection stalls the server.
        del self.job
        outcome.doubts = tuple(link.doubts)
        if status is not CallStatus.UNCERTAIN:
            self._recorder.record(outcome)
        return outcome
