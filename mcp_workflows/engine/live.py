"""The life of the calls that are not replayed: queued, started, steered, finished exactly once."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.errors import FATAL_CAUSES, CallFailure, Cause
from mcp_workflows.domain.events import CallFinished, CallStarted, ConversationSaved, Problem
from mcp_workflows.domain.options import AgentOptions, AskOptions
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.engine.backoff import Backoff
from mcp_workflows.engine.budget import overspent
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.link import CallLink
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.slots import Slot, Slots
from mcp_workflows.engine.watchdog import Watchdog
from mcp_workflows.engine.work import CommandTimeout, Work

logger = logging.getLogger(__name__)

_HURRIED_SECONDS = 0.15


@dataclass(slots=True, eq=False)
class Job:
    call: Call
    link: CallLink | None = None
    task: asyncio.Task[Any] | None = None
    # What becomes of it once its task is cancelled. RUNNING starts it again.
    verdict: CallStatus | None = None


class LiveCalls:
    def __init__(self, plan: Plan, work: Work, recorder: Recorder, fatal: Callable[[Problem], None]) -> None:
        # Told the call, how it ended, and whether it had started.
        self.on_finish: Callable[[Call, CallFinished, bool], None]
        self.slots = Slots(plan.settings.concurrency)
        self.waiting_bytes = 0
        self._backoff = Backoff(self.slots, recorder)
        self._plan = plan
        self._work = work
        self._recorder = recorder
        self._fatal = fatal
        self._jobs: dict[int, Job] = {}
        # Calls that ended without starting, such as one skipped in the middle of a conversation.
        self._passed_over: set[int] = set()
        self._followers: dict[int, list[Job]] = defaultdict(list)

    def add(self, call: Call) -> None:
        """It can be steered from now on, but waits for `release`."""
        self._jobs[call.id] = Job(call)
        self.waiting_bytes += call.size

    def release(self, call: Call) -> None:
        if (job := self._jobs.get(call.id)) is None:
            return
        if isinstance(call.options, AskOptions):
            self._ask(job, call.options)
        else:
            self._queue(job)

    def cancel(self, call: int, verdict: CallStatus) -> None:
        """Ends a call as SKIPPED or STOPPED, or with RUNNING starts it afresh."""
        job = self._jobs.get(call)
        if job and job.task:
            # Not `task.cancelling()`: that may be a watchdog's doing, which the task outlives.
            if job.verdict is None:
                job.task.cancel()
            job.verdict = verdict
        elif job and verdict is not CallStatus.RUNNING:
            self._finish(job, verdict)

    def answer(self, call: int, text: str) -> None:
        if job := self._jobs.get(call):
            self._finish(job, CallStatus.SUCCEEDED, text)

    def abandon(self, script: int) -> None:
        for job in [job for job in reversed(self._jobs.values()) if job.call.script == script]:
            self.cancel(job.call.id, CallStatus.STOPPED)

    def close(self) -> None:
        """Nothing more starts, and no further request is sent."""
        self.slots.close()
        self._backoff.close()

    async def drain(self, seconds: float = math.inf) -> None:
        """Waits for the calls in flight, but only for a moment once the process must exit."""
        deadline = time.monotonic() + seconds
        while tasks := [job.task for job in self._jobs.values() if job.task]:
            _, unfinished = await asyncio.wait(tasks, timeout=_HURRIED_SECONDS)
            if not unfinished or self._work.worktrees.hurried or time.monotonic() > deadline:
                return

    async def stop(self, *, interrupted: bool) -> None:
        """Interrupted calls get no recorded end, just as in a crash."""
        verdict = CallStatus.UNCERTAIN if interrupted else CallStatus.STOPPED
        for job in [job for job in self._jobs.values() if job.task]:
            self.cancel(job.call.id, verdict)
        await self.drain()
        self._jobs.clear()

    def _queue(self, job: Job) -> None:
        """A conversation has one call at a time."""
        ancestor = job.call.agent and job.call.agent.parent
        while ancestor and ancestor.record in self._passed_over:
            ancestor = ancestor.parent
        if ancestor and ancestor.record in self._jobs:
            self._followers[ancestor.record].append(job)
        else:
            self.slots.request(partial(self._start, job))

    def _ask(self, job: Job, options: AskOptions) -> None:
        settings = self._plan.settings
        self._recorder.record(CallStarted(job.call.id, effects=False, placeholder=settings.dry_run))
        if settings.dry_run:
            made_up = options.choices[0] if options.choices else "[mock answer]"
            self._finish(job, CallStatus.SUCCEEDED, made_up if options.default is None else options.default)
        elif not settings.attended and options.default is not None:
            self._finish(job, CallStatus.SUCCEEDED, options.default)
        elif not settings.attended:
            message = (
                "Nobody is there to answer ask(). Give it a default, or resume on a terminal or detached."
            )
            self._fail(job, CallFailure(Cause.UNANSWERED, message))

    def _start(self, job: Job) -> bool:
        call = job.call
        if call.id not in self._jobs:
            return False
        if call.agent and (failure := overspent(self._recorder.state)):
            self._fail(job, failure)
            return False
        self._recorder.record(CallStarted(call.id, call.effects, call.placeholder))
        stall_ms = call.options.stall_ms if isinstance(call.options, AgentOptions) else None
        watchdog = Watchdog(stall_ms and stall_ms / 1000)
        turns = self._plan.config.max_turns
        job.link = CallLink(call.id, self._recorder, self._backoff, Slot(self.slots), watchdog, turns)
        self._launch(job, job.link)
        return True

    def _launch(self, job: Job, link: CallLink) -> None:
        job.task = asyncio.create_task(self._work.perform(job.call, link, self._recorder.journal.position))
        job.task.add_done_callback(partial(self._done, job, link))

    def _done(self, job: Job, link: CallLink, task: asyncio.Task[Any]) -> None:
        try:
            self._conclude(job, link, task)
        except Exception as error:  # the loop would only log it, and the script would wait for ever
            logger.exception("Call %s could not be finished", job.call.id)
            self._fatal(Problem(f"Internal error, {type(error).__name__}: {error}"))

    def _conclude(self, job: Job, link: CallLink, task: asyncio.Task[Any]) -> None:
        if job.call.id not in self._jobs or (task.cancelled() and job.verdict is CallStatus.UNCERTAIN):
            return
        if task.cancelled() and job.verdict is CallStatus.RUNNING:
            link.record(Entry("note", "Started again on request."))
            job.verdict, link.conversation, link.sent_at, link.turns = None, None, None, 0
            self._launch(job, link)
            return
        if task.cancelled():
            self._finish(job, job.verdict or CallStatus.STOPPED)
        elif (error := task.exception()) is None:
            self._finish(job, CallStatus.SUCCEEDED, task.result())
        elif isinstance(error, CallFailure):
            self._fail(job, error)
        else:
            logger.error("Call %s broke", job.call.id, exc_info=error)
            self._fail(job, CallFailure(Cause.INTERNAL, f"{type(error).__name__}: {error}"))
        link.slot.release()

    def _fail(self, job: Job, failure: CallFailure) -> None:
        if failure.cause in FATAL_CAUSES:
            self._fatal(Problem(failure.message, job.call.line, failure.cause))
        value = failure.value if isinstance(failure, CommandTimeout) else None
        self._finish(job, CallStatus.FAILED, value, failure)

    def _finish(
        self, job: Job, status: CallStatus, value: Any = None, failure: CallFailure | None = None
    ) -> None:
        call, link = job.call, job.link
        del self._jobs[call.id]
        self.waiting_bytes -= call.size
        outcome = CallFinished(call.id, status, value)
        if failure:
            outcome.cause, outcome.message = failure.cause, failure.message
        elif status is CallStatus.SKIPPED:
            outcome.message = "The call was skipped on request."
        if link:
            outcome.usage, outcome.model, outcome.tool_calls = link.usage, link.model, link.tool_calls
            outcome.observations = tuple(link.observations) if _verifiable(call) else None
            if link.conversation:
                self._recorder.record(ConversationSaved(call.id, link.conversation))
        else:
            self._passed_over.add(call.id)
        if call.agent and call.agent.isolation:
            outcome.worktree = call.agent.isolation.worktree
        self._recorder.record(outcome)
        self.on_finish(call, outcome, link is not None)
        for follower in self._followers.pop(call.id, ()):
            self._queue(follower)


def _verifiable(call: Call) -> bool:
    gated = isinstance(call.options, AgentOptions) and call.options.gate
    return bool(call.backend and call.backend.capabilities.verifies and not call.effects and not gated)
