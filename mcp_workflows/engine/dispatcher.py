"""Takes each call through admission and replay to the scheduler. It knows no kind of call by name."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import anyio

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.effects import EVERYTHING, NO_EFFECT
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, Refusal
from mcp_workflows.domain.events import CallAsked, CallFinished, CallReplayed
from mcp_workflows.domain.finding import finding_of
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.admission import Admission, check_options_size
from mcp_workflows.engine.call import FIRST_RUN, Call, Rerun
from mcp_workflows.engine.calls.changes import Changes
from mcp_workflows.engine.calls.conversations import Conversations
from mcp_workflows.engine.calls.table import KINDS
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.replay import Heard, Replay
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.scheduler import Scheduler
from mcp_workflows.engine.turns.shared import Shared
from mcp_workflows.store.history import Record


@dataclass(frozen=True, slots=True)
class Ended:
    work: Work
    outcome: CallFinished
    # The position of a recorded finish, or infinity for a live one.
    finished: float
    # The position by which the call had changed each area.
    changes: Mapping[str, float]
    priority: int


@dataclass
class Asker:
    """A script, or a call that makes calls of its own."""

    phase: str
    # Leads the phase titles of a nested script.
    group: str
    heard: Heard
    # The priority of the calls that it asks for now: one more than that of the call whose answer led to them.
    priority: int
    # The asker's id, if the asker is a call.
    call: int | None = None


class Dispatcher:
    def __init__(self, shared: Shared, backends: Backends, scheduler: Scheduler) -> None:
        self._shared, self._scheduler = shared, scheduler
        self._plan, self._recorder = plan, recorder = shared.plan, shared.recorder
        self._admission = Admission(plan, recorder)
        self.replay = Replay(plan, backends)
        changes = Changes(recorder, plan.settings.concurrency, scheduler.slots.wake)
        self._context = Context(
            plan, backends, recorder, shared.worktrees, Conversations(), changes, self._step
        )
        self._askers: dict[int, Asker] = {}
        # A call has its id from its admission, and replay may wait before the journal hears of it.
        self._one_at_a_time = anyio.Lock(fast_acquire=True) if plan.history else nullcontext()

    async def ask(
        self, function: str, request: Request, asker: Asker, on_end: Callable[[Ended], None]
    ) -> None:
        """Raises `Refusal`."""
        check_options_size(function, request.options)
        await self._dispatch(KINDS[function](request, self._context), asker, on_end)

    async def run_until(self, has_news: Callable[[], object]) -> None:
        """Starts calls as slots come free.

        The driver comes here only when the script has seen every answer, so that a free slot goes to the call
        that follows from the last one.
        """
        scheduler, changes = self._scheduler, self._context.changes
        while not (has_news() or scheduler.fatal):
            scheduler.start_calls()
            if changes.waiting and changes.waiting == scheduler.open_calls:
                changes.give_up_on_unknown_names()
            if not has_news():
                await scheduler.slots.changed()

    async def _step(self, running: RunningCall, work: Work) -> CallFinished:
        asker, ended, done = self._askers[running.call.id], list[Ended](), anyio.Event()

        def on_end(end: Ended) -> None:
            ended.append(end)
            done.set()

        call = await self._dispatch(work, asker, on_end)
        try:
            await done.wait()
        finally:
            if not (ended or self._scheduler.is_closed):
                self._scheduler.stop_call(call.id, CallStatus.SKIPPED)
        [end] = ended
        asker.priority = end.priority + 1
        self.replay.changes_answered(asker.heard, end.changes)
        running.usage_of_steps += end.outcome.usage
        running.link.doubts += end.outcome.doubts
        running.rests_on_placeholders |= call.placeholder and not running.call.placeholder
        running.link.effects.add(EVERYTHING.intersection(end.changes), NO_EFFECT)
        await self._recorder.journal.committed()
        return end.outcome

    async def _dispatch(self, work: Work, asker: Asker, on_end: Callable[[Ended], None]) -> Call:
        own_phase: str | None = getattr(work.options, "phase", None)
        phase = asker.group + own_phase[:TITLE_CHARS] if own_phase else asker.phase
        async with self._one_at_a_time:
            call = self._admission.admit(work, phase, self._scheduler.waiting_bytes)
            found = await self.replay.match(call, work, asker.heard) if self._plan.history else FIRST_RUN
            is_replayed = isinstance(found, Record)
            if work.objections and not is_replayed:
                raise Refusal(work.objections[0])
            work.begin(call, found if isinstance(found, Record) else found.earlier, replayed=is_replayed)
            asked = CallAsked(
                call.id, call.function, call.key, call.prompt, call.label, call.phase, call.line
            )
            asked.role, asked.parent, asked.fine_print = work.role, asker.call, work.fine_print()
            work.describe(asked)
            if isinstance(found, Record):
                on_end(self._reuse(work, asked, found, asker.priority))
            else:
                self._queue(work, asked, found, asker, on_end)
        return call

    def _queue(
        self, work: Work, asked: CallAsked, rerun: Rerun, asker: Asker, on_end: Callable[[Ended], None]
    ) -> None:
        call, earlier = work.call, rerun.earlier
        asked.miss, asked.carries_on = rerun.miss, earlier.call if earlier else None
        asked.starts_afresh = bool(earlier and not self._had_answers(earlier))
        asked.work_key = None if call.work_key == call.key else call.work_key
        self._recorder.record(asked)
        if call.worktree and call.worktree.current:
            call.worktree.note(call.id, call.worktree.current)
        priority = asker.priority + bool(earlier and earlier.started)
        if not work.needs_slot:
            # This call's steps know what the script knew now, whatever the script hears while they run.
            self._askers[call.id] = Asker(call.phase, asker.group, dict(asker.heard), priority, call.id)
        running = RunningCall(call, work, rerun, priority, self._shared)
        if rerun.finds_edits and call.worktree:
            # A call that only runs again finds its own edits. A new call finds the edits of the call that it
            # replaces.
            say = running.link.doubt if rerun.miss is Miss.NEW else self._recorder.warn
            say(
                f"The worktree {one_line(call.worktree.name, 80)} still holds the edits of calls "
                "that this run did not reuse. To start from a clean one, give it another name."
            )
        self._scheduler.add(running, partial(self._live_call_ended, work, rerun.miss, on_end))

    def _had_answers(self, record: Record) -> bool:
        """Whether a model had answered the recorded call, if only for one turn."""
        if record.answered or not (record.started and record.route):
            return record.answered
        transcript = self._recorder.reader.detail(record.call).transcript
        return any(entry.role in ("assistant", "tool_call") for entry in transcript)

    def _live_call_ended(
        self,
        work: Work,
        miss: Miss | None,
        on_end: Callable[[Ended], None],
        running: RunningCall,
        outcome: CallFinished,
    ) -> None:
        self._askers.pop(running.call.id, None)
        work.settle(outcome)
        changes = self.replay.outdating(running.changes, miss)
        on_end(Ended(work, outcome, math.inf, changes, running.priority))

    def _reuse(self, work: Work, asked: CallAsked, record: Record, priority: int) -> Ended:
        call, outcome = work.call, record.outcome
        assert outcome is not None
        if record.call in self.replay.continued_failures and outcome.cause in CUT_OFF_CAUSES:
            self._recorder.warn(
                f"The call {work.title!r} was cut off ({outcome.cause}), but is not run again: later calls "
                "continued its conversation and would be lost. Change its prompt to redo them all."
            )
        finding, reason = finding_of(call.function, work.role, outcome.value, in_worktree=bool(call.worktree))
        self._recorder.record(
            CallReplayed(
                call=call.id,
                record=record.call,
                function=call.function,
                title=(call.label or call.prompt)[:TITLE_CHARS],
                phase=call.phase,
                line=call.line,
                status=outcome.status,
                usage=outcome.usage,
                model_asked=asked.model_asked,
                model=outcome.model or (record.route.model if record.route else None),
                tool_calls=outcome.tool_calls,
                cause=outcome.cause,
                message=outcome.message or reason,
                worktree=call.worktree.current if call.worktree else None,
                repairs=outcome.repairs,
                role=asked.role,
                parent=asked.parent,
                serves=asked.serves,
                finding=finding,
            )
        )
        for doubt in outcome.doubts:
            self._recorder.doubt(doubt, call.line)
        work.settle(outcome)
        return Ended(
            work, outcome, record.finished, self.replay.outdating(record.changed, record.miss), priority
        )
