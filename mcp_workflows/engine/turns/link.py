"""What a backend sees of its call. Each turn is in the journal before anything follows from it."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import anyio

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.backend import Entry, Observation, ToolEffect
from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallDenied, CallMoved, CallSaid, CallSpent, MessagesWaiting
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.watchdog import Watchdog
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.turns.effects import EffectTracker
from mcp_workflows.engine.turns.inbox import Inbox
from mcp_workflows.engine.turns.masking import Mask
from mcp_workflows.engine.turns.shared import Shared
from mcp_workflows.engine.turns.slots import Seat
from mcp_workflows.store.history import Record
from mcp_workflows.store.texts import ConversationWriter


class CallLink:
    """A `Link`. It journals what the call does, and lets each of its model requests go when it may."""

    def __init__(self, call: Call, earlier: Record | None, priority: int, shared: Shared) -> None:
        self.call, self.shared, self._recorder = call, shared, shared.recorder
        agent = call.agent
        self.seat = Seat(shared.slots)
        self.effects = EffectTracker(call, shared.recorder, shared.worktrees)
        waiting = earlier and shared.recorder.reader.last(MessagesWaiting, earlier.call)
        self.inbox = Inbox(call.id, shared.recorder, waiting or None)
        self.watchdog = Watchdog(agent and agent.stall_seconds, shared.plan.config.stall_seconds)
        self.usage = self._last_turn = NO_USAGE
        self.model: str | None = None
        # The provider to which the call now sends its requests.
        self.provider = ""
        self.tool_calls = self.turns = 0
        self.doubts: list[str] = []
        # None once something was seen that cannot be checked again.
        self.observations: list[Observation] | None = []
        # When the request in flight was sent, and whether it has cost output.
        self.sent_at: float | None = None
        self.was_billed = False
        # The last pass of the `check` tool in the user's folder, with the folder's fingerprint. The next
        # write clears it.
        self.last_pass: tuple[Judgement, list[int]] | None = None
        self._reserved: Usage | None = None
        # Only a call's very first request gives way to others in the budget.
        self._priority = None if earlier else priority
        self._mask = Mask(shared.plan.folders.secrets.mask, agent and agent.schema)
        self._checkpoints = ConversationWriter(call.id, shared.recorder.journal.texts)
        self._stored_to = 0

    @property
    def checkpoints(self) -> int:
        return self._checkpoints.count

    def masked(self, value: Any) -> Any:
        return self._mask.value(value)

    def mark(self) -> None:
        """The call must not go on before the journal holds all that it has been given so far."""
        self._stored_to = self._recorder.journal.position

    async def stored(self) -> None:
        await self._recorder.journal.committed(self._stored_to)

    def start_afresh(self) -> None:
        self.checkpoint("")
        self.sent_at, self.turns = None, 0
        self.doubts.clear()
        self.inbox.start_afresh()

    def count_answer(self) -> None:
        self.release_budget()
        if self.sent_at is not None:
            self.turns += 1
            self.shared.backoff.succeeded(self.provider, self.sent_at)
            self.sent_at, self.was_billed = None, False

    def release_budget(self) -> None:
        if self._reserved is not None:
            self.shared.budget.release(self._reserved)
            self._reserved = None

    # The rest is for the backend.

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        self.count_answer()
        agent, budget = self.call.agent, self.shared.budget
        assert agent is not None
        if self.turns >= agent.max_turns:
            raise budget.overspent() or CallFailure(
                Cause.TURNS,
                f"The agent used its {agent.max_turns} model turns. Resume the run to give it as many again, "
                "or raise maxTurns or max_turns in the config.",
            )
        if self.turns:
            with self.busy():
                await self.effects.check_scratch()
                await self.stored()
        priority = None if self.turns else self._priority
        await self.wait_for_backoff()
        while not budget.reserve(expected, priority):
            if priority is not None:
                self.seat.give_up()
            with self.busy():
                await budget.wait(expected, priority)
            await self.wait_for_backoff()
        self._reserved, self.sent_at = expected, time.monotonic()

    async def wait_for_backoff(self) -> None:
        slots, backoff, seat = self.shared.slots, self.shared.backoff, self.seat
        while not seat.is_held or slots.taken > slots.limit or backoff.seconds_left() > 0:
            with self.busy():
                if seat.is_held and slots.taken <= slots.limit:
                    # A hold is lifted early when its model is given up, which resizes the slots.
                    with anyio.move_on_after(min(backoff.seconds_left(), 60)):
                        await slots.changed()
                else:
                    seat.give_up()
                    await seat.take_again()

    def take_messages(self, *, answered: bool = False) -> list[str]:
        self.count_answer()
        agent, shared = self.call.agent, self.shared
        # With no turn left to read a message in, the answer stands.
        if answered and agent and self.turns >= agent.max_turns:
            return []
        taken = self.inbox.take_messages()
        if agent is None or answered:
            return taken
        is_low = shared.budget.is_nearly_spent(self._last_turn, shared.slots.taken)
        notice = self.inbox.take_notice(self.turns, agent.max_turns, is_budget_low=is_low)
        return [*taken, notice] if notice else taken

    async def before_tool(self, effect: ToolEffect) -> None:
        if effect not in ("read", "git"):
            self.last_pass = None
        await self.effects.before(effect, self.call.scope.access)
        await self._recorder.journal.committed()

    def alive(self) -> None:
        self.watchdog.alive()

    def busy(self) -> AbstractContextManager[None]:
        return self.watchdog.busy()

    def allow_silence(self, first_event: float, between_events: float, *, retry: bool = True) -> None:
        self.watchdog.allow_silence(first_event, between_events, retry=retry)

    def spent(self, usage: Usage, model: str | None = None) -> None:
        self.usage += usage
        self.model = model or self.model
        self._recorder.record(CallSpent(self.call.id, usage, model, self.tool_calls))
        self._last_turn, self.was_billed = usage, usage.output > 0
        self.release_budget()
        if usage.unpriced and (warning := self.shared.budget.unpriced_warning()):
            self.warn(warning)

    def record(self, entry: Entry) -> None:
        entry = replace(entry, text=self._mask.text(entry.text))
        self._recorder.record(CallSaid(self.call.id, entry))
        if entry.role == "tool_call":
            self.tool_calls += 1
            # A run's state leaves transcripts out, so it would otherwise learn of this a turn late.
            self._recorder.record(CallSpent(self.call.id, NO_USAGE, None, self.tool_calls))
            self.effects.tool_called(entry.text)

    def checkpoint(self, conversation: str, kept: int = 0) -> None:
        conversation = self._mask.checkpoint(conversation)
        self._recorder.record(self._checkpoints.event(conversation, kept))
        self.mark()

    def observed(self, observation: Observation) -> None:
        if self.observations is not None:
            self.observations.append(observation)

    def denied(self, denial: Denial) -> None:
        self._recorder.record(CallDenied(self.call.id, denial))

    def warn(self, text: str) -> None:
        self._recorder.warn(text)

    def doubt(self, text: str) -> None:
        """The call's outcome keeps the doubt, so that a resume which reuses the answer has the same doubt."""
        if text not in self.doubts:
            self.doubts.append(text)
        self._recorder.doubt(text, self.call.line)

    def moved(self, host: str) -> None:
        self._recorder.record(CallMoved(self.call.id, host))
