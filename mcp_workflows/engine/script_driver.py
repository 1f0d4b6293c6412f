"""Runs a run's scripts in the sandbox: takes what they ask for, and answers one call at a time."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp_workflows.domain import limits
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, Cause, Refusal
from mcp_workflows.domain.events import (
    CallAsked,
    CallFinished,
    CallRecovered,
    CallReplayed,
    ErrorCounted,
    Logged,
    PhaseEntered,
    Problem,
)
from mcp_workflows.domain.options import AskOptions, MergeOptions, WorktreeOptions
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import give_way
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.admission import Admission
from mcp_workflows.engine.answers import BUDGET_ERROR, IMMEDIATE, LIVE, AnswerQueue, Delivery, answer_for
from mcp_workflows.engine.call import AgentHandle, Call
from mcp_workflows.engine.merging import ResolverRequest, note_verdicts
from mcp_workflows.engine.plan import Plan, nested_script
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.replay import FIRST_RUN, Replay, Rerun
from mcp_workflows.engine.scheduler import Scheduler
from mcp_workflows.sandbox.messages import Answer, Requested, Returned, Said, ScriptLimits, Step, Threw
from mcp_workflows.sandbox.sandbox import Sandbox
from mcp_workflows.scripts.errors import explain
from mcp_workflows.store.history import Record

_ERROR_CHARS = 20_000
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

    def problem(self, message: str, line: int | None, column: int | None = None) -> Problem:
        text = explain(self.script, message[:_ERROR_CHARS], line, column)
        return Problem(f"In workflow {self.script.name}: {text}" if self.id else text, line)


class ScriptDriver:
    """Takes each request of a script to admission, replay and the scheduler, and brings its answer back.

    An answer is in the journal before the script sees it. No live call starts while a recorded answer waits,
    so all that can be replayed is asked for first.
    """

    def __init__(
        self, plan: Plan, sandbox: Sandbox, backends: Backends, recorder: Recorder, scheduler: Scheduler
    ) -> None:
        self._plan = plan
        self._sandbox = sandbox
        self._recorder = recorder
        self._scheduler = scheduler
        self._admission = Admission(plan, backends, recorder, scheduler.worktrees)
        self._replay = Replay(plan.history.records if plan.history else [], plan.settings, backends)
        settings = plan.settings
        self._limits = ScriptLimits(
            settings.concurrency,
            settings.max_agent_calls,
            settings.budget_tokens,
            settings.access.value,
            settings.dry_run,
        )
        self._frames = {0: Frame(0, plan.script)}
        self._answers = AnswerQueue()
        self._resolvers: dict[int, ResolverRequest] = {}
        # Of the calls asked for just now: one more than that of the call whose answer led to them.
        self._priority = 0
        self._live_agents: dict[int, AgentHandle] = {}
        # Requests whose error is already among the run's, should the script also be caught out by it.
        self._counted: set[int] = set()
        self._nested = self._refused = self._said = self._said_chars = 0
        self._result: str | None = None

    async def run(self) -> str:
        """The top script's result as JSON text. Raises `ScriptFailure` or `WorkerFailure`."""
        await self._absorb(await self._sandbox.start(0, self._plan.args, self._limits))
        while self._result is None:
            if not self._answers:
                await self._scheduler.run_until_news()
            self._take_finished_calls()
            while self._scheduler.resolver_requests:
                await self._resolve(self._scheduler.resolver_requests.popleft())
            batch = self._answers.take(self._replay.next_finish())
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
        for delivery, step in zip(batch, steps, strict=False):
            if frame := self._frames.get(delivery.script):
                frame.waiting.pop(delivery.answer.request, None)
            if delivery.changes:
                self._replay.changes_answered(delivery.changes)
            self._priority = delivery.priority
            if delivery.agent:
                self._admission.answered(delivery.agent, delivery.script)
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
        if self._replay.next_finish() == LIVE:
            self._scheduler.start_calls()

    async def _request(self, frame: Frame, request: Requested) -> None:
        frame.waiting[request.id] = (request.function, request.line)
        try:
            if request.function == "workflow":
                await self._nest(frame, request)
                return
            call = self._admission.admit(request, frame.phase, frame.group, self._scheduler.waiting_bytes)
        except Refusal as refusal:
            self._refuse(frame, request, str(refusal))
            return
        await self._dispatch(call)

    async def _resolve(self, request: ResolverRequest) -> None:
        if request.is_withdrawn:
            for call_id in [call_id for call_id, each in self._resolvers.items() if each is request]:
                self._scheduler.stop_call(call_id, CallStatus.SKIPPED)
            return
        merge = request.merge
        assert type(merge.options) is MergeOptions
        given = merge.options.resolve if isinstance(merge.options.resolve, dict) else {}
        options = {"label": f"resolve {request.conflict.name}", **given}
        asked = Requested("request", merge.script, 0, "agent", request.prompt, options, merge.line)
        try:
            call = self._admission.admit(asked, merge.phase, "", self._scheduler.waiting_bytes, request)
        except Refusal as refusal:
            request.answer(CallFinished(merge.id, CallStatus.FAILED, message=str(refusal)), None)
            return
        self._resolvers[call.id] = request
        await self._dispatch(call)

    async def _dispatch(self, call: Call) -> None:
        found = await self._replay.match(call) if self._plan.history else FIRST_RUN
        if isinstance(found, Record):
            self._reuse(call, found)
        else:
            self._queue(call, found)

    def _queue(self, call: Call, rerun: Rerun) -> None:
        event = CallAsked(call.id, call.function, call.key, call.prompt, call.label, call.phase, call.line)
        event.miss, event.carries_on = rerun.miss, rerun.earlier.call if rerun.earlier else None
        event.work_key = None if call.work_key == call.key else call.work_key
        if agent := self._admission.asked(call, rerun.earlier, replayed=False):
            self._live_agents[call.id] = agent
            route, parent = agent.setup.route, agent.setup.parent
            event.model_asked, event.model, event.effort = call.model_asked, route.model, route.effort
            event.continues = parent.record if parent else None
            event.takes_messages = agent.setup.backend.capabilities.takes_messages
        elif type(call.options) is AskOptions:
            event.choices, event.default = call.options.choices, call.options.default
        self._recorder.record(event)
        if call.worktree and call.worktree.current:
            call.worktree.note(call.id, call.worktree.current)
        if rerun.finds_edits and call.worktree:
            self._recorder.warn(
                f"The worktree {one_line(call.worktree.name, 80)} still holds the edits of calls "
                "that this run did not reuse. To start from a clean one, give it another name."
            )
        self._scheduler.add(call, rerun, self._priority + bool(rerun.earlier and rerun.earlier.started))

    def _reuse(self, call: Call, record: Record) -> None:
        outcome = record.outcome
        assert outcome is not None
        agent = self._admission.asked(call, record, replayed=True)
        if record.call in self._replay.continued_failures and outcome.cause in CUT_OFF_CAUSES:
            self._recorder.warn(
                f"The call {one_line(call.label or call.prompt, 60)!r} was cut off ({outcome.cause}), "
                "but is not run again: later calls continued its conversation and would be lost. "
                "Change its prompt to redo them all."
            )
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
                model_asked=call.model_asked,
                model=outcome.model or (record.route.model if record.route else None),
                tool_calls=outcome.tool_calls,
                cause=outcome.cause,
                message=outcome.message,
                worktree=call.worktree.current if call.worktree else None,
                repairs=outcome.repairs,
            )
        )
        self._answer(call, agent, outcome, record.finished, record.changed, self._priority)

    def _refuse(self, frame: Frame, request: Requested, message: str) -> None:
        problem = frame.problem(message, request.line)
        self._refused += 1
        if self._refused > limits.MAX_REFUSED_CALLS:
            flood = f"The script is over the limit of {limits.MAX_REFUSED_CALLS:,} refused calls. The last: "
            raise ScriptFailure(Problem(flood + problem.message, problem.line))
        self._count(problem, request.id)
        if request.function == "agent" and frame.script.dialect == "envelope":
            answer = Answer(request.id, {"ok": False, "output": "", "error": message})
        else:
            answer = Answer(request.id, error=message)
        self._answers.put(Delivery(IMMEDIATE, frame.id, answer))

    def _count(self, problem: Problem, request: int | None) -> None:
        if request not in self._counted:
            self._recorder.record(ErrorCounted(problem))
        if request is not None:
            self._counted.add(request)

    def _take_finished_calls(self) -> None:
        if self._scheduler.fatal:
            raise ScriptFailure(self._scheduler.fatal)
        while self._scheduler.finished:
            running, outcome = self._scheduler.finished.popleft()
            call = running.call
            agent = self._live_agents.pop(call.id, None)
            self._answer(call, agent, outcome, LIVE, running.changes, running.priority)

    def _answer(
        self,
        call: Call,
        agent: AgentHandle | None,
        outcome: CallFinished,
        finished: float,
        changes: Mapping[str, float],
        priority: int,
    ) -> None:
        if outcome.status is CallStatus.SUCCEEDED:
            self._note_success(call, agent, outcome)
        resolving = self._resolvers.pop(call.id, None)
        if resolving:
            resolving.answer(outcome, call.worktree)
        if not resolving and (frame := self._frames.get(call.script)):
            answer = answer_for(call, agent, outcome, envelope=frame.script.dialect == "envelope")
            if answer.error:
                self._counted.add(call.request)
            self._answers.put(Delivery(finished, call.script, answer, agent, changes, priority + 1))
        else:
            self._replay.changes_answered(changes)

    def _note_success(self, call: Call, agent: AgentHandle | None, outcome: CallFinished) -> None:
        """What a success says of the run and of earlier calls, whether it is live or replayed."""
        recorder = self._recorder
        if outcome.hurried:
            title = one_line(call.label or call.prompt, 60)
            recorder.warn(
                f"The agent {title!r} was told to wrap up as a limit was near. Its work may be incomplete."
            )
        if agent and (gate := agent.setup.gate):
            earlier = agent.setup.parent
            while earlier:
                was_rejected = recorder.state.call(earlier.call).cause is Cause.GATE
                if was_rejected and earlier.setup.gate and earlier.setup.gate.command == gate.command:
                    recorder.record(CallRecovered(earlier.call))
                earlier = earlier.setup.parent
        elif call.function == "merge":
            for error in note_verdicts(call, outcome.value):
                recorder.record(ErrorCounted(Problem(error[:_ERROR_CHARS], call.line, Cause.MERGE)))
        elif type(call.options) is WorktreeOptions and call.options.reject:
            error = f"The script rejected the worktree {call.prompt}: {call.options.reject}"
            recorder.record(ErrorCounted(Problem(error[:_ERROR_CHARS], call.line, Cause.MERGE)))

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
            self._result = result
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
