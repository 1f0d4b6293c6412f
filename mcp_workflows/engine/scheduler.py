"""Decides when each live call starts, and collects the outcomes."""

import logging
from collections import defaultdict, deque

import anyio

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import FATAL_CAUSES
from mcp_workflows.domain.events import CallFinished, Problem
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.engine.backoff import Backoff
from mcp_workflows.engine.budget import overspent
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.running_call import RunningCall, Shared
from mcp_workflows.engine.slots import Slots

logger = logging.getLogger(__name__)


class Scheduler:
    """The calls that are not replayed, from the queue until they have an outcome.

    A call that waits is an entry in the queue, not a task. Calls start only in `start_calls`, and run in
    `tasks`, which the run enters. A conversation has one call at a time.
    """

    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder) -> None:
        self.tasks = anyio.create_task_group()
        self.slots = Slots(plan.settings.concurrency)
        # In the order in which they ended, until the script's driver takes them.
        self.finished: deque[tuple[RunningCall, CallFinished]] = deque()
        # Why the run cannot go on, once a call has found that out.
        self.fatal: Problem | None = None
        self.waiting_bytes = 0
        backoff = Backoff(self.slots, recorder, plan.config.throttle_timeout_seconds)
        self._shared = Shared(plan, backends, recorder, self.slots, backoff)
        self._open: dict[int, RunningCall] = {}
        self._running: set[RunningCall] = set()
        self._queue: deque[RunningCall] = deque()
        self._questions: list[RunningCall] = []
        self._followers: dict[int, list[RunningCall]] = defaultdict(list)
        self._paused = self._closed = False

    def add(self, call: Call) -> None:
        running = self._open[call.id] = RunningCall(call, self._shared)
        self.waiting_bytes += call.size
        self._enqueue(running)

    def start_calls(self) -> None:
        while self._questions and not self._closed:
            if (question := self._questions.pop(0)).call.id in self._open:
                self._start(question, has_slot=False)
        slots = self.slots
        while self._queue and slots.taken < slots.limit and not (self._paused or self._closed):
            running = self._queue.popleft()
            if running.call.id not in self._open:
                continue
            if running.call.agent and (failure := overspent(self._shared.recorder.state)):
                self._collect(running, running.finish(CallStatus.FAILED, None, failure))
            else:
                self._start(running, has_slot=slots.take())

    async def run_until_finished(self) -> None:
        """Starts calls as slots come free, and returns when one has ended."""
        while not (self.finished or self.fatal):
            self.start_calls()
            if not self.finished:
                await self.slots.changed()

    def stop_call(self, call: int, verdict: CallStatus, value: object = None) -> None:
        """Ends a call with that status, or with RUNNING starts it afresh."""
        running = self._open.get(call)
        if running and running.started:
            running.stop(verdict, value)
        elif running and verdict is not CallStatus.RUNNING:
            self._collect(running, running.finish(verdict, value))

    def abandon(self, script: int) -> None:
        for call in [each.call for each in reversed(self._open.values()) if each.call.script == script]:
            self.stop_call(call.id, CallStatus.STOPPED)

    def pause(self, *, paused: bool) -> None:
        self._paused = paused
        self.slots.wake()

    def tick(self) -> None:
        for running in self._running:
            running.tick()

    def close(self) -> None:
        """Nothing more starts, and no further request is sent."""
        self._closed = True
        self._shared.backoff.close()

    def stop_running_calls(self, verdict: CallStatus) -> None:
        for running in self._running:
            running.stop(verdict)

    async def drained(self) -> None:
        while self._running:
            await self.slots.changed()

    def _enqueue(self, running: RunningCall) -> None:
        call = running.call
        # The nearest call that is still open: one in the middle of a conversation may have been skipped.
        ancestor = call.agent and call.agent.parent
        while ancestor and ancestor.record not in self._open:
            ancestor = ancestor.setup.parent
        if ancestor:
            self._followers[ancestor.record].append(running)
        else:
            (self._questions if call.function == "ask" else self._queue).append(running)

    def _start(self, running: RunningCall, *, has_slot: bool) -> None:
        running.start(has_slot=has_slot)
        self._running.add(running)
        self.tasks.start_soon(self._run, running)

    async def _run(self, running: RunningCall) -> None:
        try:
            self._collect(running, await running.run())
        except Exception as error:  # the script would otherwise wait for ever
            logger.exception("Call %s could not be finished", running.call.id)
            self._fail(Problem(f"Internal error, {type(error).__name__}: {error}"))
        finally:
            self._running.discard(running)
            self.slots.wake()

    def _collect(self, running: RunningCall, outcome: CallFinished) -> None:
        call = running.call
        del self._open[call.id]
        self.waiting_bytes -= call.size
        if outcome.cause in FATAL_CAUSES:
            self._fail(Problem(outcome.message, call.line, outcome.cause))
        self.finished.append((running, outcome))
        for follower in self._followers.pop(call.id, ()):
            self._enqueue(follower)
        self.slots.wake()

    def _fail(self, problem: Problem) -> None:
        self.fatal = self.fatal or problem
        self.close()
