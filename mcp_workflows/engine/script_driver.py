"""Runs a run's scripts in the sandbox: takes what they ask for, and answers one call at a time."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mcp_workflows.domain import limits
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.errors import Cause, Refusal
from mcp_workflows.domain.events import ErrorCounted, Logged, PhaseEntered, Problem
from mcp_workflows.domain.gaps import with_gaps
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.tasks import give_way
from mcp_workflows.engine.answers import IMMEDIATE, LIVE, AnswerQueue, Delivery
from mcp_workflows.engine.calls.table import KINDS
from mcp_workflows.engine.calls.work import BUDGET_ERROR, Request, Work
from mcp_workflows.engine.dispatcher import Asker, Dispatcher, Ended
from mcp_workflows.engine.plan import Plan, nested_script
from mcp_workflows.engine.recorder import ERROR_CHARS, Recorder
from mcp_workflows.engine.replay import Heard
from mcp_workflows.engine.scheduler import Scheduler
from mcp_workflows.sandbox.messages import Answer, Requested, Returned, Said, ScriptLimits, Step, Threw
from mcp_workflows.sandbox.sandbox import Sandbox
from mcp_workflows.scripts.errors import explain
from sandbox_worker.functions import NESTING

# A step may hold thousands of calls, and the server has others to answer meanwhile.
_HAPPENINGS_PER_TURN = 32


class ScriptFailure(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass(eq=False)
class Frame:
    """A script that has started and not ended."""

    id: int
    script: Script
    # The request of the top script that a nested one answers.
    caller: int | None = None
    # Leads the phase titles of a nested script.
    group: str = ""
    phase: str = ""
    # The function and line of each request whose answer it has not yet seen.
    waiting: dict[int, tuple[str, int | None]] = field(default_factory=dict)

    def wants_envelope(self, request: Requested) -> bool:
        return self.script.dialect == "envelope" and not request.is_voter

    def problem(self, message: str, line: int | None, column: int | None = None) -> Problem:
        text = explain(self.script, message[:ERROR_CHARS], line, column)
        return Problem(f"In workflow {self.script.name}: {text}" if self.id else text, line)


class ScriptDriver:
    """Takes each request of a script to the dispatcher, and brings its answer back.

    An answer is in the journal before the script sees it. No live call starts while a recorded answer waits,
    so all that can be replayed is asked for first.
    """

    def __init__(
        self, plan: Plan, sandbox: Sandbox, recorder: Recorder, dispatcher: Dispatcher, scheduler: Scheduler
    ) -> None:
        self._plan = plan
        self._sandbox = sandbox
        self._recorder = recorder
        self._scheduler = scheduler
        self._dispatcher, self._replay = dispatcher, dispatcher.replay
        self._heard: Heard = {}
        settings = plan.settings
        self._limits = ScriptLimits(
            settings.concurrency,
            settings.max_agent_calls,
            settings.budget_tokens,
            settings.access.value,
            settings.dry_run,
            placeholders=settings.dry_run or settings.model == MOCK,
        )
        self._frames = {0: Frame(0, plan.script)}
        self._answers = AnswerQueue()
        # Of the calls asked for just now: one more than that of the call whose answer led to them.
        self._priority = 0
        # Requests whose error is already among the run's, should the script also be caught out by it.
        self._counted: set[int] = set()
        self._nested = self._refused = self._said = self._said_chars = 0
        self._result: str | None = None

    async def run(self) -> str:
        """The top script's result as JSON text. Raises `ScriptFailure` or `WorkerFailure`."""
        await self._absorb(await self._sandbox.start(0, self._plan.args, self._limits))
        while self._result is None:
            await self._dispatcher.run_until(self._answers.__bool__)
            if self._scheduler.fatal:
                raise ScriptFailure(self._scheduler.fatal)
            batch = self._answers.take(self._replay.next_finish(self._heard))
            batch = [delivery for delivery in batch if delivery.script in self._frames]
            if batch:
                await self._deliver(batch)
        return self._result

    async def _deliver(self, batch: list[Delivery]) -> None:
        # Nothing else could share this commit without holding the script up.
        self._recorder.journal.commit()
        await self._recorder.journal.committed()
        steps = await self._sandbox.deliver([delivery.answer for delivery in batch])
        self._answers.put_back(batch[len(steps) :])
        for count, (delivery, step) in enumerate(zip(batch, steps, strict=False), 1):
            if count % _HAPPENINGS_PER_TURN == 0:
                await give_way()
            if frame := self._frames.get(delivery.script):
                frame.waiting.pop(delivery.answer.request, None)
            if delivery.changes:
                self._replay.changes_answered(self._heard, delivery.changes)
            self._priority = delivery.priority
            if delivery.when_heard:
                delivery.when_heard()
            await self._absorb(step, delivery.script)

    async def _absorb(self, step: Step, script: int = 0) -> None:
        for count, happening in enumerate(step, 1):
            if count % _HAPPENINGS_PER_TURN == 0:
                self._start_early(step)
                await give_way()
            if (frame := self._frames.get(happening.script)) is None:
                continue
            if isinstance(happening, Requested):
                await self._request(frame, happening)
            elif isinstance(happening, Said):
                self._say(frame, happening)
            elif isinstance(happening, Returned):
                self._return(frame, happening.result)
            else:
                self._throw(frame, happening)
        if (frame := self._frames.get(script)) and not frame.waiting:
            message = "The script waits on a promise that nothing will ever settle: no call is in flight."
            self._fail(frame, frame.problem(message, None))

    def _start_early(self, step: Step) -> None:
        """The first calls of a wide fan-out need not wait for the last to be checked."""
        last = step[-1]
        if last.type in ("returned", "failed") or self._answers.replaying:
            return
        if self._replay.next_finish(self._heard) == LIVE:
            self._scheduler.start_calls(only_in_slots=True)

    async def _request(self, frame: Frame, request: Requested) -> None:
        frame.waiting[request.id] = (request.function, request.line)
        try:
            if request.function == NESTING:
                await self._nest(frame, request)
            else:
                asked = Request(request.subject, request.options, frame.id, request.line)
                asker = Asker(frame.phase, frame.group, self._heard, self._priority)
                await self._dispatcher.ask(
                    request.function,
                    asked,
                    asker,
                    partial(self._answer, frame, request.id, frame.wants_envelope(request)),
                )
        except Refusal as refusal:
            self._refuse(frame, request, str(refusal))

    def _answer(self, frame: Frame, request: int, envelope: bool, ended: Ended) -> None:
        if frame.id not in self._frames:
            self._replay.changes_answered(self._heard, ended.changes)
            return
        answer = ended.work.answer(request, ended.outcome, envelope=envelope)
        if answer.error:
            self._counted.add(request)
        self._answers.put(
            Delivery(
                ended.finished, frame.id, answer, ended.work.when_heard(), ended.changes, ended.priority + 1
            )
        )

    def _refuse(self, frame: Frame, request: Requested, message: str) -> None:
        problem = frame.problem(message, request.line)
        self._refused += 1
        if self._refused > limits.MAX_REFUSED_CALLS:
            flood = f"The script is over the limit of {limits.MAX_REFUSED_CALLS:,} refused calls. The last: "
            raise ScriptFailure(Problem(flood + problem.message, problem.line))
        self._count(problem, request.id)
        kind = KINDS.get(request.function, Work)
        answer = kind.refused(request.id, message, envelope=frame.wants_envelope(request))
        self._answers.put(Delivery(IMMEDIATE, frame.id, answer))

    def _count(self, problem: Problem, request: int | None) -> None:
        if request not in self._counted:
            self._recorder.record(ErrorCounted(problem))
        if request is not None:
            self._counted.add(request)

    async def _nest(self, parent: Frame, request: Requested) -> None:
        if parent.id:
            raise Refusal("workflow() goes one level deep. Call this workflow from the top script.")
        if self._nested >= limits.MAX_NESTED_WORKFLOWS:
            raise Refusal(f"The run is at its limit of {limits.MAX_NESTED_WORKFLOWS} workflow() calls.")
        script, args = nested_script(self._plan, request.subject, request.options)
        self._nested += 1
        frame = Frame(self._nested, script, request.id, f"{script.name} / ", script.name)
        if error := await self._sandbox.load(frame.id, script.language, script.body):
            raise Refusal(frame.problem(error.message, error.line, error.column).message)
        self._frames[frame.id] = frame
        await self._absorb(await self._sandbox.start(frame.id, args, self._limits), frame.id)

    def _say(self, frame: Frame, said: Said) -> None:
        self._count_output(said.text)
        if said.type == "log":
            self._recorder.record(Logged(said.text))
        elif said.type == "warning":
            self._recorder.warn(said.text)
        elif said.type == "doubt":
            self._recorder.doubt(said.text)
        else:
            frame.phase = frame.group + said.text[:TITLE_CHARS]
            self._recorder.record(PhaseEntered(frame.phase))

    def _count_output(self, text: str) -> None:
        self._said += 1
        self._said_chars += len(text)
        if self._said > limits.MAX_LOG_LINES or self._said_chars > limits.MAX_LOG_BYTES:
            size = f"{limits.MAX_LOG_LINES:,} lines or {limits.MAX_LOG_BYTES // limits.MIB} MiB"
            raise ScriptFailure(Problem(f"The script is over the log limit of {size}. Log less."))

    def _throw(self, frame: Frame, threw: Threw) -> None:
        if threw.type == "caught" and threw.request in self._counted:
            return
        self._count_output(threw.message)
        problem = frame.problem(threw.message, threw.line, threw.column)
        if threw.message.startswith(BUDGET_ERROR):
            problem.cause = Cause.BUDGET
        if threw.type == "caught":
            self._count(problem, threw.request)
        else:
            self._fail(frame, problem, counted=threw.request in self._counted)

    def _return(self, frame: Frame, result: str) -> None:
        if frame.waiting:
            function, line = next(iter(frame.waiting.values()))
            message = f"The script returned while its {function}() call was unfinished. Await every call."
            self._fail(frame, frame.problem(message, line))
        elif frame.caller is None:
            doubts = [each.message for each in self._recorder.state.errors if each.cause is Cause.INCOMPLETE]
            self._result = with_gaps(result, doubts)
            self._frames.clear()
        else:
            del self._frames[frame.id]
            self._answers.put(
                Delivery(IMMEDIATE, 0, Answer(frame.caller, _parsed(result)), priority=self._priority)
            )

    def _fail(self, frame: Frame, problem: Problem, *, counted: bool = False) -> None:
        if frame.caller is None:
            raise ScriptFailure(problem)
        del self._frames[frame.id]
        self._scheduler.abandon(frame.id)
        if counted:
            self._counted.add(frame.caller)
        self._count(problem, frame.caller)
        name = BUDGET_ERROR if problem.cause is Cause.BUDGET else "Error"
        self._answers.put(
            Delivery(IMMEDIATE, 0, Answer(frame.caller, error=problem.message, error_name=name))
        )


def _parsed(result: str) -> Any:
    try:
        return json.loads(result)
    except (ValueError, RecursionError):
        raise ScriptFailure(
            Problem("A nested workflow's result is malformed or nested too deeply.")
        ) from None
