"""Decides when each live call starts, and collects the outcomes."""

import asyncio
import heapq
import logging
from collections import defaultdict, deque
from operator import itemgetter

import anyio

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import FATAL_CAUSES
from mcp_workflows.domain.events import CallFinished, Problem
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.engine.backoff import Backoff
from mcp_workflows.engine.budget import Budget
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.merging import ResolverRequest
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.replay import Rerun
from mcp_workflows.engine.running_call import RunningCall, Shared
from mcp_workflows.engine.slots import Slots
from mcp_workflows.engine.worktrees import Worktrees
from mcp_workflows.workspace.access.grants import masker

logger = logging.getLogger(__name__)

# Every so often the oldest call goes first, or a loop that waits for its result would keep it out for ever.
_OLDEST_EVERY = 64


class Scheduler:
    """The calls that are not replayed, from the queue until they have an outcome.

    A call that waits is an entry in the queue, not a task. Calls start only in `start_calls`, and run in
    `tasks`, which the run enters. A conversation has one call at a time. A call that follows from an answer
    goes before older ones, so that money is spent on finishing what was begun.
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
        self.budget = Budget(recorder.state)
        self.worktrees = Worktrees(recorder)
        self.resolver_requests: deque[ResolverRequest] = deque()
        mask = masker(plan.places.grants) if plan.places.grants.pass_env else None
        self._shared = Shared(
            plan,
            backends,
            recorder,
            self.slots,
            backoff,
            self.budget,
            self.worktrees,
            mask,
            self.resolver_requests,
            {},
        )
        self._open: dict[int, RunningCall] = {}
        self._running: set[RunningCall] = set()
        # A heap of each queued call's negated priority and its id.
        self._queue: list[tuple[int, int]] = []
        self._starts = 0
        self._idle_runners: list[asyncio.Future[RunningCall | None]] = []
        self._questions: list[RunningCall] = []
        self._followers: dict[int, list[RunningCall]] = defaultdict(list)
        self._paused = self._closed = False

    def add(self, call: Call, rerun: Rerun, priority: int) -> None:
        running = self._open[call.id] = RunningCall(call, rerun, priority, self._shared)
        self.waiting_bytes += call.size
        self._enqueue(running)

    def start_calls(self) -> None:
        while self._questions and not self._closed:
            if (question := self._questions.pop(0)).call.id in self._open:
                self._start(question, has_slot=False)
        slots, queue, waiting = self.slots, self._queue, self.budget.waiting_priority
        # While calls wait for money, only those that finish earlier work go before them.
        while queue and slots.taken < slots.limit and not (self._paused or self._closed):
            if waiting is not None and -queue[0][0] <= waiting:
                break
            if (running := self._next_in_queue()) is None:
                continue
            if running.call.agent and running.needs_model and (failure := self.budget.overspent()):
                self._collect(running, running.finish(CallStatus.FAILED, None, failure))
            else:
                self._start(running, has_slot=slots.take())
        # Here and not later, so that no call has to wait for its start to be stored.
        self._shared.recorder.journal.commit()
        if waiting is not None:
            self.budget.wake(max(running.priority for running in self._running if running.call.agent))

    async def run_until_news(self) -> None:
        """Starts calls as slots come free, and returns when one has ended or asks for a resolver.

        The driver comes here only when the script has seen every answer, so that a free slot goes to the call
        that follows from the last one.
        """
        while not (self.finished or self.fatal or self.resolver_requests):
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

    def tell(self, call: int, message: str) -> None:
        if running := self._open.get(call):
            running.tell(message)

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
        while self._idle_runners:
            self._idle_runners.pop().set_result(None)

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
        elif call.function == "ask":
            self._questions.append(running)
        else:
            heapq.heappush(self._queue, (-running.priority, call.id))

    def _next_in_queue(self) -> RunningCall | None:
        queue = self._queue
        self._starts += 1
        if self._starts % _OLDEST_EVERY == 0 and len(queue) < 16 * _OLDEST_EVERY:
            oldest = min(queue, key=itemgetter(1))
            queue.remove(oldest)
            heapq.heapify(queue)
            return self._open.get(oldest[1])
        return self._open.get(heapq.heappop(queue)[1])

    def _start(self, running: RunningCall, *, has_slot: bool) -> None:
        running.start(has_slot=has_slot)
        self._running.add(running)
        if self._idle_runners:
            self._idle_runners.pop().set_result(running)
        else:
            self.tasks.start_soon(self._runner, running)

    async def _runner(self, running: RunningCall | None) -> None:
        """Runs one call after another: a task for each shows in the `pipeline` benchmark."""
        while running:
            await self._run(running)
            if self._closed:
                return
            self._idle_runners.append(next_call := asyncio.get_running_loop().create_future())
            running = await next_call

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
        if outcome.cause in FATAL_CAUSES or (outcome.cause and outcome.unsettled):
            self._fail(Problem(outcome.message, call.line, outcome.cause))
        self.finished.append((running, outcome))
        for follower in self._followers.pop(call.id, ()):
            self._enqueue(follower)
        self.slots.wake()

    def _fail(self, problem: Problem) -> None:
        self.fatal = self.fatal or problem
        self.close()
