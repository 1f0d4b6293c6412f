"""A running call's line to its run: where budgets, the turn limit and the backoff act."""

import time
from contextlib import AbstractContextManager

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.backend import Entry, Observation, ToolEffect
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallDenied, CallMoved, CallSaid, CallSpent, WorktreeChanged
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.backoff import Backoff
from mcp_workflows.engine.budget import overspent, unpriced_warning
from mcp_workflows.engine.call import Isolation
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.slots import Slot
from mcp_workflows.engine.watchdog import Watchdog


class CallLink:
    def __init__(
        self, call: int, recorder: Recorder, backoff: Backoff, slot: Slot, watchdog: Watchdog, max_turns: int
    ) -> None:
        self.backoff = backoff
        self.slot = slot
        self.watchdog = watchdog
        self.usage = NO_USAGE
        self.model: str | None = None
        self.tool_calls = 0
        self.conversation: str | None = None
        self.observations: list[Observation] = []
        # Model requests that were answered.
        self.turns = 0
        # When the request in flight was sent.
        self.sent_at: float | None = None
        # Where the work of a remote call is noted as it comes back.
        self.isolation: Isolation | None = None
        self._call = call
        self._recorder = recorder
        self._max_turns = max_turns

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        self.answered()
        await self.wait_for_backoff()
        if failure := overspent(self._recorder.state):
            raise failure
        if self.turns >= self._max_turns:
            raise CallFailure(
                Cause.TURNS,
                f"The agent used its {self._max_turns} model turns. "
                "Give it a smaller task, or raise max_turns in the config.",
            )
        self.sent_at = time.monotonic()

    async def wait_for_backoff(self) -> None:
        if self.backoff.holds(self.slot):
            with self.busy():
                await self.backoff.wait(self.slot)

    def answered(self) -> None:
        if self.sent_at is not None:
            self.turns += 1
            self.backoff.succeeded(self.sent_at)
            self.sent_at = None

    def take_messages(self, *, answered: bool = False) -> list[str]:
        return []

    async def before_tool(self, effect: ToolEffect) -> None:
        await self._recorder.journal.committed()

    def allow_silence(self, first_event: float, between_events: float) -> None:
        self.watchdog.allow_silence(first_event, between_events)

    def warn(self, text: str) -> None:
        self._recorder.warn(text)

    def alive(self) -> None:
        self.watchdog.alive()

    def busy(self) -> AbstractContextManager[None]:
        return self.watchdog.busy()

    def spent(self, usage: Usage, model: str | None = None) -> None:
        self.usage += usage
        self.model = model or self.model
        self._recorder.record(CallSpent(self._call, usage, model, self.tool_calls))
        if usage.unpriced and (warning := unpriced_warning(self._recorder.state)):
            self._recorder.warn(warning)

    def record(self, entry: Entry) -> None:
        self._recorder.record(CallSaid(self._call, entry))
        if entry.role == "tool_call":
            self.tool_calls += 1
            # A run's state leaves transcripts out, so it would otherwise learn of this a turn late.
            self.spent(NO_USAGE)

    def checkpoint(self, conversation: str) -> None:
        self.conversation = conversation

    def observed(self, observation: Observation) -> None:
        self.observations.append(observation)

    def denied(self, denial: Denial) -> None:
        self._recorder.record(CallDenied(self._call, denial))

    def moved(self, host: str) -> None:
        self._recorder.record(CallMoved(self._call, host))

    def returned(self, worktree: Worktree) -> None:
        assert self.isolation is not None
        self.isolation.worktree = worktree
        self._recorder.record(WorktreeChanged(self._call, worktree))
