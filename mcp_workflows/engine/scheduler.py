"""Decides when each live call starts, and hands on the outcomes."""

import heapq
import logging
from collections import defaultdict, deque
from collections.abc import Callable
from operator import itemgetter

import anyio

from mcp_workflows.domain.errors import FATAL_CAUSES
from mcp_workflows.domain.events import CallFinished, Problem
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.turns.shared import Shared

logger = logging.getLogger(__name__)

# Every so often the oldest call goes first, or a loop that waits for its result would keep it out for ever.
_OLDEST_EVERY = 64

OnEnd = Callable[[RunningCall, CallFinished], None]


class Scheduler:
    """The calls that are not replayed, from the queue until they have an outcome.

    A call that waits is an entry in the queue, not a task. Calls start only in `start_calls`, and run in
    `tasks`, which the run enters. A conversation has one call at a time. A call that follows from an answer
    goes before older ones, so that money is spent on finishing what was begun.
    """

    def __init__(self, shared: Shared) -> None:
        self.tasks = anyio.create_task_group()
        self.slots, self.budget, self._shared = shared.slots, shared.budget, shared
        # Why the run cannot go on, once a call has found that out.
        self.fatal: Problem | None = None
        self.waiting_bytes = 0
        self.is_closed = False
        self._open: dict[int, tuple[RunningCall, OnEnd]] = {}
        self._running: set[RunningCall] = set()
        # A heap of each queued call's negated priority and its id.
        self._queue: list[tuple[int, int]] = []
        self._slotless: deque[int] = deque()
        self._starts = 0
        self._followers: dict[int, list[RunningCall]] = defaultdict(list)
        self._paused = False

    @property
    def open_calls(self) -> int:
        return len(self._open)

    def add(self, running: RunningCall, on_end: OnEnd) -> None:
        self._open[running.call.id] = running, on_end
        self.waiting_bytes += running.call.size
        self._enqueue(running)
        self.slots.wake()

    def start_calls(self, *, only_in_slots: bool = False) -> None:
        while self._slotless and not (only_in_slots or self._paused or self.is_closed):
            if entry := self._open.get(self._slotless.popleft()):
                self._start(entry[0])
        slots, queue, waiting = self.slots, self._queue, self.budget.waiting_priority
        # While calls wait for money, only those that finish earlier work go before them.
        while queue and slots.taken < slots.limit and not (self._paused or self.is_closed):
            if waiting is not None and -queue[0][0] <= waiting:
                break
            if (entry := self._open.get(self._next_in_queue())) is None:
                continue
            running = entry[0]
            if running.needs_model and (failure := self.budget.overspent()):
                self._collect(running, running.finish(CallStatus.FAILED, None, failure))
            else:
                slots.take(running.link.seat)
                self._start(running)
        # Here and not later, so that no call has to wait for its start to be stored.
        self._shared.recorder.journal.commit()
        if waiting is not None:
            self.budget.wake(max(running.priority for running in self._running if running.call.agent))

    def stop_call(self, call: int, ending: CallStatus, value: object = None) -> None:
        """Ends a call with that status, or with RUNNING starts it afresh."""
        running = self._open[call][0] if call in self._open else None
        if running and running.started:
            running.stop(ending, value)
        elif running and ending is not CallStatus.RUNNING:
            self._collect(running, running.finish(ending, value))

    def tell(self, call: int, message: str) -> None:
        if entry := self._open.get(call):
            entry[0].tell(message)

    def abandon(self, script: int) -> None:
        for call in [each.call for each, _ in reversed(self._open.values()) if each.call.script == script]:
            self.stop_call(call.id, CallStatus.STOPPED)

    def pause(self, *, paused: bool) -> None:
        self._paused = paused
        self.slots.wake()

    def tick(self) -> None:
        for running in self._running:
            running.link.watchdog.tick()

    def close(self) -> None:
        """Nothing more starts, and no further request is sent."""
        self.is_closed = True
        self._shared.backoff.close()

    def stop_running_calls(self, ending: CallStatus) -> None:
        for running in self._running:
            running.stop(ending)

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
        elif running.job.needs_slot:
            heapq.heappush(self._queue, (-running.priority, call.id))
        else:
            self._slotless.append(call.id)

    def _next_in_queue(self) -> int:
        queue = self._queue
        self._starts += 1
        if self._starts % _OLDEST_EVERY == 0 and len(queue) < 16 * _OLDEST_EVERY:
            oldest = min(queue, key=itemgetter(1))
            queue.remove(oldest)
            heapq.heapify(queue)
            return oldest[1]
        return heapq.heappop(queue)[1]

    def _start(self, running: RunningCall) -> None:
        running.start()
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
        _, on_end = self._open.pop(call.id)
        self.waiting_bytes -= call.size
        if outcome.cause in FATAL_CAUSES or (outcome.cause and outcome.unsettled):
            self._fail(Problem(outcome.message, call.line, outcome.cause))
        on_end(running, outcome)
        for follower in self._followers.pop(call.id, ()):
            if follower.call.id in self._open:
                self._enqueue(follower)
        self.slots.wake()

    def _fail(self, problem: Problem) -> None:
        self.fatal = self.fatal or problem
        self.close()
