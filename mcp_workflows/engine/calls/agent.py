"""`agent()`: one task for a model, in the workspace or a worktree, and then its gate."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Entry
from mcp_workflows.domain.change import Role
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallAnswered, CallAsked, CallFinished, CallRecovered
from mcp_workflows.domain.limits import NAME_CHARS
from mcp_workflows.domain.options import AgentOptions
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.verdict import Began, Finished
from mcp_workflows.engine.call import AgentHandle, AgentSetup, Call
from mcp_workflows.engine.calls.casting import Casting
from mcp_workflows.engine.calls.conversations import reference
from mcp_workflows.engine.calls.gating import (
    as_a_write,
    gate_to_try,
    judge_folder,
    judge_worktree,
    raise_unless_passed,
    run_hooks,
    start_in_folder,
)
from mcp_workflows.engine.calls.inputs import as_text, cut_inputs, file_name, saved_whole, with_inputs
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.turns.attempts import Attempts
from mcp_workflows.engine.turns.keeping_warm import keeping_warm
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.sandbox.messages import Answer
from mcp_workflows.store.history import Record

_EDITS_LEFT = (
    "\n\nAn earlier attempt at this task may have left edits in your working folder. "
    "Check the files as they are now before you change them."
)
_HURRIED = "The agent {!r} was told to wrap up as a limit was near. Resume the run to let it finish."
_FINISH = "Do what you left undone. Then give your whole answer again, with what you had found before."


@dataclass(frozen=True)
class Part:
    """What a call decides for an agent that works for it, beyond what options can say."""

    role: Role
    worktree: SharedWorktree
    continues: AgentHandle | None = None
    # Stands for the prompt in the agent's key.
    key_subject: str | None = None
    key_parts: tuple[Any, ...] = ()
    # Is given the agent's answer, and returns False if there is nothing to judge.
    before_gate: Callable[[Any], bool] = lambda _: True


class AgentWork(Work):
    function = "agent"
    can_find_edits = True
    options: AgentOptions
    agent: AgentSetup

    def __init__(self, request: Request, context: Context, part: Part | None = None) -> None:
        super().__init__(request, context)
        self._part, self.role = part, part.role if part else None
        self._task_text = self.prompt = self.read_text(request.subject)
        self.options = options = self.read_options(AgentOptions)
        inputs = [self._input(name) for name in dict.fromkeys(options.inputs)]
        self._cut_inputs = cut_inputs(inputs)
        if inputs:
            self.prompt = with_inputs(self.prompt, inputs)
        parent = part.continues if part else context.conversations.parent(options, request.script)
        self.agent, self.scope, worktree = Casting(options, request.script, context, self.objections).cast(
            self.prompt, parent
        )
        self.worktree = part.worktree if part else worktree
        self.folder_option = "workingDir" if options.working_dir is not None else None
        self.place = context.backends.place(self.agent.route)
        gate = self.agent.gate
        self.may_write = self.scope.access.can_write or bool(gate and gate.access.can_write)
        self._repairs = 0
        self._judgement: Judgement | None = None

    @property
    def label(self) -> str | None:
        label = self.options.resume if self.options.label is None else self.options.label
        return label and label[:NAME_CHARS]

    def key_subject(self) -> str:
        return (self._part and self._part.key_subject) or self.prompt

    def key_parts(self) -> list[Any]:
        # A continuation's worktree is in the key through the call that it continues.
        own = [] if self.agent.parent else super().key_parts()
        return [*own, *self._part.key_parts] if self._part else own

    def fine_print(self) -> str:
        limits = [name for name in ("read_only", "own_worktree") if getattr(self.options, name)]
        return " ".join([*limits, *(file_name(text) for _, text in self._cut_inputs)])

    def begin(self, call: Call, earlier: Record | None, *, replayed: bool) -> None:
        super().begin(call, earlier, replayed=replayed)
        setup, origin = self.agent, earlier.origin if earlier else call.id
        if earlier and earlier.route and (replayed or earlier.answered):
            setup = setup._replace(route=earlier.route)
        record = earlier.call if earlier and replayed else call.id
        conversation = setup.parent.conversation if setup.parent and self.options.fork is None else origin
        self.handle = AgentHandle(
            call.id, record, origin, conversation, call.label, setup, self.scope, self.worktree
        )
        self.context.conversations.asked(self.handle, self.options.operator)

    def describe(self, asked: CallAsked) -> None:
        options, setup = self.options, self.handle.setup
        asked.model_asked = options.tier or ":".join(filter(None, (options.provider, options.model))) or None
        asked.model, asked.effort = setup.route.model, setup.route.effort
        asked.continues = setup.parent.record if setup.parent else None
        asked.takes_messages = setup.backend.capabilities.takes_messages

    async def run(self, running: RunningCall) -> Any:
        self._running, self._link = running, running.link
        self._attempts = Attempts(self.agent.backend, running.link)
        self._judgement = None
        self.context.conversations.resting.pop(self.options.operator or "", None)
        try:
            value = await (self._in_worktree(self.worktree) if self.worktree else self._in_folder())
        finally:
            self._repairs = self._attempts.repairs
        if self._judgement:
            raise_unless_passed(self._judgement)
        if self.options.operator is not None:
            resting = self._attempts.backend, await self._attempts.continued(self._task)
            self.context.conversations.resting[self.options.operator] = resting
        return value

    def finishing(self, running: RunningCall, outcome: CallFinished) -> None:
        super().finishing(running, outcome)
        link, earlier, agent = running.link, running.earlier, self.agent
        has_kept_answer = earlier and earlier.answered and earlier.outcome
        outcome.repairs = (
            earlier.outcome.repairs if earlier and earlier.outcome and has_kept_answer else self._repairs
        )
        outcome.judgement = self._judgement
        if outcome.hurried and outcome.status is CallStatus.SUCCEEDED:
            outcome.doubts += (_HURRIED.format(self.title),)
        is_verifiable = agent.backend.capabilities.verifies and not (self.worktree and self.may_write)
        if running.started and is_verifiable and link.observations is not None:
            outcome.observations = tuple(link.observations)
            outcome.instructions = self.context.backends.instructions_digest(self.scope, agent.type)
        if link.inbox.messages and (outcome.status is CallStatus.SUCCEEDED or outcome.cause is Cause.GATE):
            link.doubt(f"A message came too late for the agent {self.title!r}: it had given its answer.")

    def settle(self, outcome: CallFinished) -> None:
        recorder = self.context.recorder
        if outcome.judgement and self.worktree:
            self.worktree.keep_result(outcome.judgement)
        if outcome.status is not CallStatus.SUCCEEDED:
            return
        if outcome.hurried:
            recorder.doubt(_HURRIED.format(self.title), self.call.line)
        gate, earlier = self.agent.gate, self.agent.parent
        while gate and earlier:
            was_rejected = recorder.state.call(earlier.call).cause in (Cause.GATE, Cause.UNJUDGED)
            if was_rejected and earlier.setup.gate and earlier.setup.gate.commands == gate.commands:
                recorder.record(CallRecovered(earlier.call))
            earlier = earlier.setup.parent

    def answer(self, request: int, outcome: CallFinished, *, envelope: bool) -> Answer:
        if not envelope:
            return super().answer(request, outcome, envelope=False)
        ok = outcome.status is CallStatus.SUCCEEDED
        value = {
            "ok": ok,
            "output": as_text(outcome.value) if ok else "",
            "ref": reference(self.handle.origin),
        }
        if self.worktree and outcome.worktree:
            value["worktree"] = self.worktree.value(self.worktree.name, outcome.worktree)
        if not ok:
            value["error"] = outcome.message
        elif self.options.output_schema is not None:
            value["structured"] = outcome.value
        return Answer(request, value, usage=outcome.usage)

    @staticmethod
    def refused(request: int, message: str, *, envelope: bool) -> Answer:
        if envelope:
            return Answer(request, {"ok": False, "output": "", "error": message})
        return Answer(request, error=message)

    def throws(self, outcome: CallFinished) -> bool:
        return False

    def when_heard(self) -> Callable[[], None]:
        return partial(self.context.conversations.answered, self.handle, self.call.script)

    def _input(self, name: str) -> tuple[str, CallFinished]:
        agent = self.context.conversations.finished("inputs", name, self.request.script)
        outcome = self.context.recorder.reader.last(CallFinished, agent.record)
        assert outcome is not None, "an answer is stored before the script sees it"
        return agent.label or "result", outcome

    @property
    def _keeps_answer(self) -> bool:
        """An earlier run got the agent's answer, so only the gate is left to do."""
        earlier = self._running.earlier
        return bool(earlier and earlier.answered)

    async def _in_folder(self) -> Any:
        gate, link = self.agent.gate, self._link
        async with AsyncExitStack() as stack:
            if self.may_write:
                await stack.enter_async_context(
                    self.context.worktrees.around.writing_in_checkout(self.scope, link)
                )
            scope = await stack.enter_async_context(self.place.enter(self.scope, None))
            start = await start_in_folder(gate, scope, self.place, link) if gate else ""
            value = await self._answer(scope, start)
            if gate:
                async with self._gating(gate):
                    self._judgement = await judge_folder(gate, start, scope, self.place, link)
        return value

    async def _in_worktree(self, tree: SharedWorktree) -> Any:
        gate, running, call = self.agent.gate, self._running, self.call.id
        if self._has_lost_its_edits(tree):
            lost = f"The worktree of {self.title!r} was removed with its edits, so it starts afresh."
            self._link.warn(lost)
            running.start_afresh(lost)
            # What earlier runs committed comes back with the folder.
            running.finds_edits = bool(tree.made.changed_files)
        await self.note_setup(running)
        self._visit = visit = self.visit(running, self._task_text)
        async with tree.visited(visit) as worktree:
            if gate and not self._keeps_answer:
                await self.place.require_build(gate, tree.revision, self.scope, self._link)
            if visit.is_writer:
                tree.learn(Began(), call)
            async with self.place.enter(self.scope, worktree) as scope:
                value = await self._answer(scope)
            if visit.is_writer:
                tree.learn(Finished(), call)
        if self._part is None or self._part.before_gate(value):
            await self._judge(tree)
        return value

    async def _judge(self, tree: SharedWorktree) -> None:
        if self.role == "writer" and (objection := await run_hooks(tree, self.place, self._link)):
            self._judgement = objection
        elif gate := self.agent.gate:
            async with self._gating(gate):
                self._judgement = await judge_worktree(gate, tree, self.place, self._link)

    def _has_lost_its_edits(self, tree: SharedWorktree) -> bool:
        earlier, worktree = self._running.earlier, tree.current
        if not (earlier and worktree and tree.area in earlier.changed) or worktree.host:
            return False
        return worktree.kept and worktree.dirty and not Path(worktree.path).exists()

    @asynccontextmanager
    async def _gating(self, gate: Gate) -> AsyncIterator[None]:
        # Only a call that has a name can be continued.
        can_go_on = (self.label or self.options.operator) and not self._keeps_answer
        resting = [(self._attempts.backend, await self._attempts.continued(self._task))] if can_go_on else []
        async with (
            as_a_write(gate, self._link, is_alone=self._keeps_answer),
            keeping_warm(resting, self._link),
        ):
            yield

    async def _answer(self, scope: Scope, start: str = "") -> Any:
        """For gated work in the user's own folder, `start` is how that folder was before the first turn."""
        link, recorder, timeout_ms = self._link, self.context.recorder, self.options.timeout_ms
        self._task = self._new_task(scope, start)
        if self._keeps_answer:
            self._keep_observations()
            link.record(Entry("note", "The answer and the work of an earlier run are kept."))
            return self._kept_answer()
        if self._cut_inputs:
            self._task = replace(self._task, prompt=f"{self._task.prompt}{await self._whole_inputs()}")
        with anyio.move_on_after(timeout_ms and timeout_ms / 1000):
            async with self.context.plan.folders.secrets.searched_meanwhile():
                value = await self._attempts.valid_answer(self._carried_on(self._task))
            if (masked := link.masked(value)) != value:
                link.warn(f"The answer of {self.title!r} held a secret. The script got it masked.")
            if self.agent.gate or self.worktree:
                recorder.record(CallAnswered(self.call.id, masked))
            return value
        raise CallFailure(Cause.TIMEOUT, f"The agent was not done within its timeoutMs of {timeout_ms:g}.")

    async def _whole_inputs(self) -> str:
        kinds, why = self._task.tools, "it cannot read files"
        if kinds is None or kinds & {"read", "shell"}:
            try:
                return await anyio.to_thread.run_sync(saved_whole, self._cut_inputs, self.scope)
            except OSError as error:
                why = f"they could not be saved ({error})"
        self._link.doubt(
            f"The agent {self.title!r} got only a part of its inputs, as they are long and {why}."
        )
        return ""

    def _keep_observations(self) -> None:
        outcome = self._running.earlier and self._running.earlier.outcome
        self._link.observations = (
            None if not outcome or outcome.observations is None else list(outcome.observations)
        )

    def _kept_answer(self) -> Any:
        earlier, reader = self._running.earlier, self.context.recorder.reader
        assert earlier is not None
        if answered := reader.last(CallAnswered, earlier.call):
            return answered.value
        # The earlier call had no gate when it answered.
        outcomes = (reader.last(CallFinished, call) for call in (earlier.call, *reversed(earlier.carried_on)))
        return next(each.value for each in outcomes if each and each.status is CallStatus.SUCCEEDED)

    def _new_task(self, scope: Scope, start: str) -> AgentTask:
        agent, options, reader = self.agent, self.options, self.context.recorder.reader
        before = agent.parent and reader.last(CallFinished, agent.parent.record)
        gate_news = f"{before.message}\n\n" if before and before.cause is Cause.GATE else ""
        # The nearest conversation that was saved: a call may have ended before its model said anything.
        conversation, parent = None, agent.parent
        while parent and not (conversation := reader.conversation(parent.record)):
            parent = parent.setup.parent
        edits_left = _EDITS_LEFT if self._running.finds_edits and self.may_write else ""
        return AgentTask(
            prompt=self.context.plan.folders.secrets.mask(gate_news + self.prompt + edits_left),
            route=agent.route,
            scope=scope,
            schema=options.output_schema,
            instructions=self.context.backends.instructions(self.scope, agent.type),
            tools=agent.type.tools if agent.type else None,
            conversation=conversation,
            fork=options.fork is not None,
            mcp=agent.mcp,
            gate=agent.gate,
            try_gate=gate_to_try(agent.gate, scope, start, self.place, self._link),
            worktree=self.worktree.current if self.worktree else None,
            stall_seconds=agent.stall_seconds,
            commit_message=self._visit.message if self.worktree else "",
            label=self.label or "",
        )

    def _carried_on(self, task: AgentTask) -> AgentTask:
        """The task from the last turn of an earlier run's call, if there is one that it can go on from."""
        if (earlier := self._running.earlier) is None:
            return task
        conversation = self.context.recorder.reader.conversation(earlier.call)
        if not (conversation and self.agent.backend.capabilities.continues):
            has_edits = bool(earlier.changed) and self.may_write
            return replace(task, prompt=f"{task.prompt}{_EDITS_LEFT}") if has_edits else task
        self._keep_observations()
        self._link.record(Entry("note", "A resume goes on from here."))
        prompt = _FINISH if earlier.succeeded else None
        return replace(task, prompt=prompt, conversation=conversation, fork=False, in_new_session=True)
