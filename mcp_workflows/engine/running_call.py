"""One live call from its start to its outcome: its worktree, its turns, its retries and its gate."""

import logging
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import anyio

from mcp_workflows.domain.access import Denial, Scope
from mcp_workflows.domain.backend import AgentTask, Entry, Observation, Reply, ToolEffect
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import (
    CallDenied,
    CallFinished,
    CallMoved,
    CallSaid,
    CallSpent,
    CallStarted,
    ConversationSaved,
)
from mcp_workflows.domain.limits import SCHEMA_ATTEMPTS
from mcp_workflows.domain.options import AgentOptions, AskOptions, ShellOptions
from mcp_workflows.domain.schemas import read_value
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.watchdog import Watchdog
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.backoff import Backoff
from mcp_workflows.engine.budget import overspent, unpriced_warning
from mcp_workflows.engine.call import AgentSetup, Call
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.slots import Slots
from mcp_workflows.workspace.local_place import LocalPlace

logger = logging.getLogger(__name__)

# The pauses before a second and a third attempt at the same turn.
_RETRY_SECONDS = (0.25, 1.0)


@dataclass(frozen=True)
class Shared:
    """What all of a run's calls share."""

    plan: Plan
    backends: Backends
    recorder: Recorder
    slots: Slots
    backoff: Backoff


class RunningCall:
    """A call that is not replayed. `run` does it and returns its outcome, which is journaled exactly once.

    It alone changes its own state: others ask it to stop, start again or take an answer. Its backend sees it
    only as a `Link`.
    """

    def __init__(self, call: Call, shared: Shared) -> None:
        self.call = call
        self.started = False
        self._shared = shared
        self._recorder = shared.recorder
        self._stopping: anyio.CancelScope | None = None
        # How it was asked to end. RUNNING starts it again.
        self._verdict: CallStatus | None = None
        self._value: Any = None
        self._has_slot = False
        self._slotless_seconds = 0.0
        stall_ms = call.options.stall_ms if isinstance(call.options, AgentOptions) else None
        self._watchdog = Watchdog(stall_ms and stall_ms / 1000)
        self._usage = NO_USAGE
        self._model: str | None = None
        self._tool_calls = 0
        self._observations: list[Observation] = []
        self._conversation: str | None = None
        # The model requests that were answered, and when the one in flight was sent.
        self._turns = 0
        self._sent_at: float | None = None

    # What others may ask of it.

    def start(self, *, has_slot: bool) -> None:
        """`run` must follow."""
        call = self.call
        self.started, self._has_slot = True, has_slot
        self._recorder.record(CallStarted(call.id, bool(call.effect), call.placeholder))
        self._start_position = self._recorder.journal.position

    def stop(self, verdict: CallStatus, value: Any = None) -> None:
        """Asks a call that has started to end with that status, or with RUNNING to start afresh."""
        self._verdict, self._value = verdict, value
        if self._stopping:
            self._stopping.cancel()

    def tick(self) -> None:
        self._watchdog.tick()

    # Its life.

    async def run(self) -> CallFinished:
        try:
            while self._verdict in (None, CallStatus.RUNNING):
                if self._verdict:
                    self.record(Entry("note", "Started again on request."))
                    self._verdict, self._conversation, self._sent_at, self._turns = None, None, None, 0
                with anyio.CancelScope() as self._stopping:
                    return self.finish(CallStatus.SUCCEEDED, await self._work())
            return self.finish(self._verdict or CallStatus.STOPPED, self._value)
        except CallFailure as failure:
            return self.finish(CallStatus.FAILED, self._value, failure)
        except Exception as error:
            logger.exception("Call %s broke", self.call.id)
            return self.finish(
                CallStatus.FAILED, None, CallFailure(Cause.INTERNAL, f"{type(error).__name__}: {error}")
            )
        finally:
            self._give_up_slot()

    def finish(
        self, status: CallStatus, value: Any = None, failure: CallFailure | None = None
    ) -> CallFinished:
        """Journals the outcome. Others use this only for a call that never started."""
        call = self.call
        outcome = CallFinished(call.id, status, value, None, "", self._usage, self._model, self._tool_calls)
        if failure:
            outcome.cause, outcome.message = failure.cause, failure.message
        elif status is CallStatus.SKIPPED:
            outcome.message = "The call was skipped on request."
        if self.started and _verifiable(call):
            outcome.observations = tuple(self._observations)
        if self._conversation:
            self._recorder.record(ConversationSaved(call.id, self._conversation))
        if call.worktree:
            outcome.worktree = call.worktree.current
        if status is not CallStatus.UNCERTAIN:
            self._recorder.record(outcome)
        return outcome

    async def _work(self) -> Any:
        call = self.call
        await self._recorder.journal.committed(self._start_position)
        if isinstance(call.options, AskOptions):
            return await self._ask(call.options)
        try:
            worktree = await call.worktree.enter(call.id, call.place, call.scope) if call.worktree else None
            async with call.place.enter(call.scope, worktree) as scope:
                if isinstance(call.options, ShellOptions):
                    return await self._shell(call.options, scope)
                assert call.agent is not None
                return await self._agent_in_time(call.agent, call.options, scope)
        finally:
            # A process that must exit leaves the worktree as it is.
            if call.worktree and self._verdict is not CallStatus.UNCERTAIN:
                # The call has its outcome by now, so a stop or a skip comes too late to take it away.
                await to_the_end(call.worktree.leave(call.id, call.place, self._title()))

    def _title(self) -> str:
        return one_line(self.call.label or self.call.prompt, 72)

    async def _ask(self, options: AskOptions) -> str:
        settings = self._shared.plan.settings
        if settings.attended and not settings.dry_run:
            # The answer arrives through `stop`.
            await anyio.sleep_forever()
        if options.default is not None:
            return options.default
        if settings.dry_run:
            return options.choices[0] if options.choices else "[mock answer]"
        message = "Nobody is there to answer ask(). Give it a default, or resume on a terminal or detached."
        raise CallFailure(Cause.UNANSWERED, message)

    async def _shell(self, options: ShellOptions, scope: Scope) -> dict[str, Any]:
        place = self.call.place
        assert isinstance(place, LocalPlace)
        seconds = options.timeout_ms / 1000 if options.timeout_ms else scope.command_timeout
        result = await place.run_command(self.call.prompt, scope, self, seconds)
        value = {"code": result.code, "stdout": result.stdout, "stderr": result.stderr}
        if result.timed_out:
            # A failure, so that it is never replayed, whose output the script gets all the same.
            message = f"The command timed out after {seconds:g} s and was killed. Allow more with timeoutMs."
            self._value = {**value, "stderr": f"{result.stderr}\n{message}".lstrip()}
            raise CallFailure(Cause.TIMEOUT, message)
        return value

    async def _agent_in_time(self, agent: AgentSetup, options: AgentOptions, scope: Scope) -> Any:
        if options.timeout_ms is None:
            return await self._agent(agent, options, scope)
        with anyio.move_on_after(options.timeout_ms / 1000):
            return await self._agent(agent, options, scope)
        raise CallFailure(
            Cause.TIMEOUT, f"The agent was not done within its timeoutMs of {options.timeout_ms:g}."
        )

    async def _agent(self, agent: AgentSetup, options: AgentOptions, scope: Scope) -> Any:
        task = self._task(agent, options, scope)
        reply, value = await self._valid_answer(agent, task)
        if task.gate:
            await self.call.place.run_gate(task, reply, self)
        return value

    def _task(self, agent: AgentSetup, options: AgentOptions, scope: Scope) -> AgentTask:
        call, reader = self.call, self._recorder.reader
        project = self._shared.backends.instructions(call.scope)
        before = agent.parent and reader.last(CallFinished, agent.parent.record)
        gate_news = f"{before.message}\n\n" if before and before.cause is Cause.GATE else ""
        # The nearest conversation that was saved: a call may have ended before its model said anything.
        saved, parent = None, agent.parent
        while parent and not (saved := reader.last(ConversationSaved, parent.record)):
            parent = parent.setup.parent
        return AgentTask(
            prompt=gate_news + call.prompt,
            route=agent.route,
            scope=scope,
            schema=options.output_schema,
            instructions=f"{project}\n\n{agent.type.instructions}".strip() if agent.type else project,
            tools=agent.type.tools if agent.type else None,
            conversation=saved.conversation if saved else None,
            fork=options.fork is not None,
            gate=agent.gate,
            worktree=call.worktree.current if call.worktree else None,
            stall_seconds=options.stall_ms and options.stall_ms / 1000,
            commit_message=self._title() if call.worktree else "",
        )

    async def _valid_answer(self, agent: AgentSetup, first: AgentTask) -> tuple[Reply, Any]:
        """Has an answer that breaks the schema repaired."""
        task = first
        for attempt in range(1, SCHEMA_ATTEMPTS + 1):
            reply = await self._reply(agent, task)
            value, problems = (reply.text, []) if task.schema is None else read_value(reply.text, task.schema)
            if not problems:
                return reply, value
            listed = "\n".join(f"- {problem}" for problem in problems)
            self.record(Entry("note", f"Answer {attempt} does not meet the schema:\n{listed}\n{reply.text}"))
            repair = (
                f"Your answer does not meet the schema:\n{listed}\nGive the whole answer again, corrected."
            )
            if agent.backend.capabilities.continues and self._conversation:
                task = replace(task, prompt=repair, conversation=self._conversation, fork=False)
            else:
                task = replace(first, prompt=f"{first.prompt}\n\nYou answered:\n{reply.text}\n\n{repair}")
        raise CallFailure(
            Cause.SCHEMA,
            f"No answer met the schema in {SCHEMA_ATTEMPTS} attempts:\n{listed}\n"
            f"The last was: {head_and_tail(reply.text, 500)}",
        )

    async def _reply(self, agent: AgentSetup, task: AgentTask) -> Reply:
        """Rides out passing trouble. Each attempt goes on from the conversation so far."""
        backend, backoff = agent.backend, self._shared.backoff
        retries, throttled_since = 0, None
        while True:
            turns, conversation, began = self._turns, self._conversation, time.monotonic()
            try:
                await self.wait_for_backoff()
                attempt = backend.run(task, self)
                reply = await (self._watchdog.watch(attempt) if backend.capabilities.streams else attempt)
                self._count_answer()
                return reply
            except CallFailure as failure:
                sent_at, self._sent_at = self._sent_at or began, None
                if self._turns > turns:
                    retries, throttled_since = 0, None
                if failure.cause in (Cause.THROTTLED, Cause.OVERLOADED):
                    # A wait for a slot tells how long other calls work, not how long throttling lasts.
                    now = time.monotonic() - self._slotless_seconds
                    throttled_since = throttled_since or now
                    backoff.throttled(failure, sent_at, lasted=now - throttled_since)
                elif failure.cause is Cause.STALLED and not self._watchdog.retry:
                    raise
                elif failure.cause in (Cause.CONNECTION, Cause.STALLED) and retries < len(_RETRY_SECONDS):
                    await anyio.sleep(_RETRY_SECONDS[retries])
                    retries += 1
                else:
                    raise
                self.record(Entry("note", f"Trying again after {failure.cause}: {failure.message}"))
            if self._conversation is not conversation and backend.capabilities.continues:
                task = replace(task, prompt=None, conversation=self._conversation, fork=False)

    def _count_answer(self) -> None:
        if self._sent_at is not None:
            self._turns += 1
            self._shared.backoff.succeeded(self._sent_at)
            self._sent_at = None

    def _give_up_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._shared.slots.release()

    # What its backend sees: the `Link`.

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        self._count_answer()
        await self.wait_for_backoff()
        if failure := overspent(self._recorder.state):
            raise failure
        if self._turns >= (most := self._shared.plan.config.max_turns):
            raise CallFailure(
                Cause.TURNS,
                f"The agent used its {most} model turns. "
                "Give it a smaller task, or raise max_turns in the config.",
            )
        self._sent_at = time.monotonic()

    async def wait_for_backoff(self) -> None:
        slots, backoff = self._shared.slots, self._shared.backoff
        while not self._has_slot or slots.taken > slots.limit or backoff.seconds_left() > 0:
            with self.busy():
                if self._has_slot and slots.taken <= slots.limit:
                    await anyio.sleep(min(backoff.seconds_left(), 60))
                    continue
                self._give_up_slot()
                began = time.monotonic()
                await slots.take_again()
                self._has_slot = True
                self._slotless_seconds += time.monotonic() - began

    def take_messages(self, *, answered: bool = False) -> list[str]:
        return []

    async def before_tool(self, effect: ToolEffect) -> None:
        await self._recorder.journal.committed()

    def alive(self) -> None:
        self._watchdog.alive()

    def busy(self) -> AbstractContextManager[None]:
        return self._watchdog.busy()

    def allow_silence(self, first_event: float, between_events: float, *, retry: bool = True) -> None:
        self._watchdog.allow_silence(first_event, between_events, retry=retry)

    def spent(self, usage: Usage, model: str | None = None) -> None:
        self._usage += usage
        self._model = model or self._model
        self._recorder.record(CallSpent(self.call.id, usage, model, self._tool_calls))
        if usage.unpriced and (warning := unpriced_warning(self._recorder.state)):
            self.warn(warning)

    def record(self, entry: Entry) -> None:
        self._recorder.record(CallSaid(self.call.id, entry))
        if entry.role == "tool_call":
            self._tool_calls += 1
            # A run's state leaves transcripts out, so it would otherwise learn of this a turn late.
            self.spent(NO_USAGE)

    def checkpoint(self, conversation: str) -> None:
        self._conversation = conversation

    def observed(self, observation: Observation) -> None:
        self._observations.append(observation)

    def denied(self, denial: Denial) -> None:
        self._recorder.record(CallDenied(self.call.id, denial))

    def warn(self, text: str) -> None:
        self._recorder.warn(text)

    def moved(self, host: str) -> None:
        self._recorder.record(CallMoved(self.call.id, host))

    def returned(self, worktree: Worktree) -> None:
        assert self.call.worktree is not None
        self.call.worktree.note(self.call.id, worktree)


def _verifiable(call: Call) -> bool:
    agent = call.agent
    return bool(agent and agent.backend.capabilities.verifies and not call.effect and not agent.gate)
