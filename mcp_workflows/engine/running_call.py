"""One live call from its start to its outcome: its worktree, its turns, its retries and its gate."""

import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.backend import AgentTask, Backend, Entry, Observation, Reply, ToolEffect
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import (
    CallAnswered,
    CallDenied,
    CallFinished,
    CallMoved,
    CallSaid,
    CallSpent,
    MessagesWaiting,
)
from mcp_workflows.domain.limits import SCHEMA_ATTEMPTS
from mcp_workflows.domain.options import AgentOptions, AskOptions, MergeOptions, WorktreeOptions
from mcp_workflows.domain.schemas import read_value
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import cancel_scope, task_group, to_the_end
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.watchdog import Watchdog
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.backoff import Backoff, Outage, Trouble
from mcp_workflows.engine.budget import Budget
from mcp_workflows.engine.call import AgentSetup, Call
from mcp_workflows.engine.commands import CommandTimeout, command_value
from mcp_workflows.engine.effect_tracker import EffectTracker
from mcp_workflows.engine.inbox import Inbox
from mcp_workflows.engine.inputs import TASK_HEADING
from mcp_workflows.engine.masking import Mask
from mcp_workflows.engine.merging import Merging, ResolverRequest, merge_nothing
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.replay import Rerun
from mcp_workflows.engine.slots import Slots
from mcp_workflows.engine.worktrees import SharedWorktree, Verdict, Worktrees, worktree_value
from mcp_workflows.store.texts import ConversationWriter
from mcp_workflows.workspace.git.changes import work_fingerprint
from mcp_workflows.workspace.worktrees.saving import UNSAVED

logger = logging.getLogger(__name__)

_EDITS_LEFT = (
    "\n\nAn earlier attempt at this task may have left edits in your working folder. "
    "Check the files as they are now before you change them."
)


@dataclass(frozen=True)
class Shared:
    """What all of a run's calls share."""

    plan: Plan
    backends: Backends
    recorder: Recorder
    slots: Slots
    backoff: Backoff
    budget: Budget
    worktrees: Worktrees
    # Hides the values of `pass_env`. None if there are none.
    mask: Callable[[str], str] | None
    # What merges ask for, until the script's driver takes it.
    resolver_requests: deque[ResolverRequest]
    # The conversation of each operator that is between calls.
    resting: dict[str, tuple[Backend, AgentTask]]


class RunningCall:
    """A call that is not replayed. `run` does it and returns its outcome, which is journaled exactly once.

    It alone changes its own state: others ask it to stop, start again or take a message. Its backend sees it
    only as a `Link`. Each turn is in the journal before anything follows from it.
    """

    # These are the same for most calls all their lives, and a run may have 100,000 in its queue.
    started = False
    _stopping: anyio.CancelScope | None = None
    # How it was asked to end. RUNNING starts it again.
    _verdict: CallStatus | None = None
    _value: Any = None
    _has_slot = _unsettled = _was_billed = False
    _slotless_seconds = 0.0
    _usage = _last_turn = NO_USAGE
    _model: str | None = None
    _tool_calls = _repairs = 0
    # The model requests that were answered, and when the one in flight was sent, at what expected cost.
    _turns = 0
    _sent_at: float | None = None
    _reserved: Usage | None = None
    _mask: Mask | None = None

    def __init__(self, call: Call, rerun: Rerun, priority: int, shared: Shared) -> None:
        self.call, self.priority, self._rerun, self._shared = call, priority, rerun, shared
        self._recorder = shared.recorder
        if shared.mask:
            schema = call.options.output_schema if type(call.options) is AgentOptions else None
            self._mask = Mask(shared.mask, schema)
        self._effects = EffectTracker(call, shared.recorder, shared.worktrees)
        self._earlier = earlier = rerun.earlier
        if call.worktree:
            call.worktree.writers += call.may_write
        waiting = earlier and shared.recorder.reader.last(MessagesWaiting, earlier.call)
        self._inbox = Inbox(call.id, shared.recorder, waiting or None)
        if call.agent and earlier and earlier.succeeded and earlier.outcome:
            self._recorder.record(CallAnswered(call.id, earlier.outcome.value))

    @property
    def changes(self) -> dict[str, float]:
        """The position by which it had changed each area: infinity for what it did in this run."""
        earlier = self._rerun.earlier
        before: dict[str, float] = {}
        if earlier:
            before = {**earlier.changed} if earlier.outcome else dict.fromkeys(earlier.changed, math.inf)
        return before | dict.fromkeys(self._effects.changed, math.inf)

    @property
    def needs_model(self) -> bool:
        return not (self._earlier and self._earlier.answered)

    # What others may ask of it.

    def start(self, *, has_slot: bool) -> None:
        """`run` must follow."""
        call, earlier = self.call, self._earlier
        self.started, self._has_slot = True, has_slot
        stall_ms = call.options.stall_ms if type(call.options) is AgentOptions else None
        self._watchdog = Watchdog(stall_ms and stall_ms / 1000, self._shared.plan.config.stall_seconds)
        self._checkpoints = ConversationWriter(call.id, self._recorder.journal.texts)
        self._observations: list[Observation] | None = []
        self._started = self._effects.start(
            after_crash=bool(earlier and earlier.started and not earlier.outcome)
        )
        self._recorder.record(self._started)
        self._stored_to = self._recorder.journal.position

    def stop(self, verdict: CallStatus, value: Any = None) -> None:
        """Asks a call that has started to end with that status, or with RUNNING to start afresh."""
        self._verdict, self._value = verdict, value
        if self._stopping:
            self._stopping.cancel()

    def tell(self, message: str) -> None:
        self._inbox.put(self._masked(message))

    def tick(self) -> None:
        self._watchdog.tick()

    # Its life.

    async def run(self) -> CallFinished:
        try:
            while self._verdict in (None, CallStatus.RUNNING):
                if self._verdict:
                    self._verdict = None
                    self._forget("Started again on request.")
                with cancel_scope() as self._stopping:
                    return self.finish(CallStatus.SUCCEEDED, await self._work())
            return self.finish(self._verdict or CallStatus.STOPPED, self._value)
        except CallFailure as failure:
            return self.finish(
                CallStatus.FAILED, failure.value if isinstance(failure, CommandTimeout) else None, failure
            )
        except Exception as error:
            logger.exception("Call %s broke", self.call.id)
            broke = CallFailure(Cause.INTERNAL, f"{type(error).__name__}: {error}")
            return self.finish(CallStatus.FAILED, None, broke)
        finally:
            self._release_budget()
            self._give_up_slot()

    def _forget(self, why: str) -> None:
        self.record(Entry("note", why))
        self._recorder.record(self._started)
        self.checkpoint("")
        self._sent_at = self._earlier = None
        self._turns = 0
        self._inbox.start_afresh()

    def finish(
        self, status: CallStatus, value: Any = None, failure: CallFailure | None = None
    ) -> CallFinished:
        """Journals the outcome. Others use this only for a call that never started."""
        call, earlier = self.call, self._earlier
        outcome = CallFinished(
            call.id, status, self._masked(value), None, "", self._usage, self._model, self._tool_calls
        )
        outcome.repairs, outcome.hurried, outcome.unsettled = (
            self._repairs,
            self._inbox.hurried,
            self._unsettled,
        )
        if earlier and earlier.answered and earlier.outcome:
            outcome.repairs = earlier.outcome.repairs
        if failure:
            outcome.cause, outcome.message = failure.cause, self._masked(failure.message)
            outcome.unsettled = isinstance(failure, Outage)
        elif status is CallStatus.SKIPPED:
            outcome.message = "The call was skipped on request."
        if (
            self.started
            and call.agent
            and _verifiable(call)
            and self._observations is not None
            and not self._effects.changed
        ):
            outcome.observations = tuple(self._observations)
            outcome.instructions = self._shared.backends.instructions_digest(call.scope, call.agent.type)
        if call.worktree:
            call.worktree.writers -= call.may_write
            outcome.worktree = call.worktree.current
        if self._mask and call.agent and outcome.value != value:
            self.warn(f"The answer of {self._title()!r} held a value of pass_env. The script got it masked.")
        if self._inbox.messages and (status is CallStatus.SUCCEEDED or outcome.cause is Cause.GATE):
            self.warn(f"A message came too late for the agent {self._title()!r}: it had given its answer.")
        if status is not CallStatus.UNCERTAIN:
            self._recorder.record(outcome)
        return outcome

    async def _work(self) -> Any:
        options, tree = self.call.options, self.call.worktree
        await self._recorder.journal.committed(self._stored_to)
        if type(options) is AskOptions:
            return await self._ask(options)
        if tree is None and type(options) is MergeOptions:
            return await merge_nothing(self.call, options, self._recorder.state)
        if tree is None:
            return await self._work_in(None)
        if type(options) is WorktreeOptions:
            return await self._worktree(tree, options)
        if type(options) is MergeOptions:
            # The merge that it waits for may need the slot for a resolver.
            if tree.merging.locked():
                self._give_up_slot()
            async with tree.merging:
                if not self._has_slot:
                    await self._take_slot()
                return await self._work_in_worktree(tree)
        return await self._work_in_worktree(tree)

    async def _work_in_worktree(self, tree: SharedWorktree) -> Any:
        call, agent = self.call, self.call.agent
        is_author = call.scope.access is not Access.READ and call.function in ("agent", "shell", "merge")
        is_writer = call.may_write and call.function != "worktree"
        verdict: Verdict | None = None
        try:
            if agent and self._has_lost_its_edits(tree):
                lost = f"The worktree of {self._title()!r} was removed with its edits, so it starts afresh."
                self.warn(lost)
                self._forget(lost)
                # What earlier runs committed comes back with the folder.
                self._rerun = replace(
                    self._rerun, finds_edits=bool(tree.current and tree.current.changed_files)
                )
            if tree.setup and tree.current is None:
                await self._effects.before("command", self._shared.plan.settings.access)
            await tree.enter(call.id, call.place, call.scope, self, is_writer=is_writer)
            if self._earlier and self._earlier.answered:
                # That verdict was another gate's.
                tree.update(call.id, gate=None)
            if is_author and call.function != "shell":
                verdict = "unfinished"
                tree.update(call.id, unfinished=True)
            value = await self._work_in(tree.current)
            verdict = "passed" if agent and agent.gate else verdict and "finished"
            return value
        except CallFailure as failure:
            verdict = "failed" if failure.cause is Cause.GATE else verdict
            raise
        finally:
            # A process that must exit leaves the worktree as it is.
            if self._verdict is not CallStatus.UNCERTAIN:
                # The call has its outcome by now, so a stop or a skip comes too late to take it away.
                await to_the_end(
                    tree.leave(
                        call.id,
                        call.place,
                        self._commit_message(),
                        verdict,
                        is_writer=is_writer,
                        is_author=is_author,
                    )
                )

    def _has_lost_its_edits(self, tree: SharedWorktree) -> bool:
        earlier, worktree = self._earlier, tree.current
        if not (earlier and worktree and self.call.place.gates_alone and tree.area in earlier.changed):
            return False
        was_saved = earlier.outcome and worktree.commit and not worktree.note.startswith(UNSAVED)
        return worktree.kept and worktree.unfinished and not (was_saved or Path(worktree.path).exists())

    async def _work_in(self, worktree: Worktree | None) -> Any:
        call, options = self.call, self.call.options
        try:
            if type(options) is MergeOptions and worktree:
                return await self._merge(worktree)
            if type(options) is WorktreeOptions:
                return None
            async with call.place.enter(call.scope, worktree) as scope:
                if not (call.agent and type(options) is AgentOptions):
                    return await command_value(call, scope, self)
                if options.timeout_ms is None:
                    return await self._agent(call.agent, options, scope)
                with anyio.move_on_after(options.timeout_ms / 1000):
                    return await self._agent(call.agent, options, scope)
                raise CallFailure(
                    Cause.TIMEOUT, f"The agent was not done within its timeoutMs of {options.timeout_ms:g}."
                )
        finally:
            if self._effects.must_check_scratch:
                await to_the_end(self._effects.check_scratch())

    def _commit_message(self) -> str:
        call = self.call
        task = call.prompt.rpartition(TASK_HEADING)[2].strip().partition("\n")[0]
        return one_line(f"{call.label}: {task}" if call.label else task, 72)

    def _masked(self, value: Any) -> Any:
        return self._mask.value(value) if self._mask else value

    def _title(self) -> str:
        return one_line(self.call.label or self.call.prompt, 72)

    async def _ask(self, options: AskOptions) -> str:
        settings = self._shared.plan.settings
        if settings.attended and not settings.dry_run:
            # The answer arrives through `stop`.
            await self._keeping_warm(self._shared.resting.values(), anyio.sleep_forever)
        if options.default is not None:
            return options.default
        if settings.dry_run:
            return options.choices[0] if options.choices else "[mock answer]"
        message = "Nobody is there to answer ask(). Give it a default, or resume on a terminal or detached."
        raise CallFailure(Cause.UNANSWERED, message)

    async def _worktree(self, tree: SharedWorktree, options: WorktreeOptions) -> dict[str, Any]:
        # An agent's worktree was saved when the agent left it, and may be on another machine.
        if tree.by_script:
            await self._work_in_worktree(tree)
        if options.reject:
            tree.update(self.call.id, rejected="script", note=one_line(options.reject, 1000))
        if tree.current is None:
            raise CallFailure(
                Cause.WORKTREE, f"The worktree {tree.name} has not been made. Await its agent first."
            )
        return worktree_value(tree.current, self.call.prompt)

    async def _merge(self, target: Worktree) -> dict[str, Any]:
        await self.before_tool("command")
        merging = Merging(self.call, self._recorder, self, self._wait_for_resolver)
        value = await merging.run(target)
        self._unsettled = merging.unsettled
        return value

    async def _wait_for_resolver(self, request: ResolverRequest) -> None:
        self._shared.resolver_requests.append(request)
        self._give_up_slot()
        try:
            await request.answered.wait()
        finally:
            if not request.answered.is_set():
                request.withdraw()
                self._shared.resolver_requests.append(request)
                self._shared.slots.wake()
        await self._take_slot()

    async def _agent(self, agent: AgentSetup, options: AgentOptions, scope: Scope) -> Any:
        call, earlier = self.call, self._earlier
        task = self._task(agent, options, scope)
        self._shared.resting.pop(options.operator or "", None)
        is_kept = bool(earlier and earlier.answered and (call.place.gates_alone or not task.gate))
        if is_kept:
            answered = self._recorder.reader.last(CallAnswered, call.id)
            assert answered is not None
            reply, value = Reply(""), answered.value
            self._observations = None
            self.record(Entry("note", "The answer and the work of an earlier run are kept."))
        else:
            reply, value = await self._valid_answer(agent, self._carried_on(agent, task))
        if task.gate and is_kept:
            await self._gate_alone(task.gate, task)
        elif task.gate:
            self._recorder.record(CallAnswered(call.id, self._masked(value)))
            await self._effects.before("command", task.gate.access)
            # Only a call that has a name can be continued.
            resting = [(agent.backend, await self._continued(task))] if call.label or options.operator else []
            await self._keeping_warm(resting, partial(self._gate, task.gate, task, reply))
        if options.operator is not None:
            self._shared.resting[options.operator] = agent.backend, await self._continued(task)
        return value

    async def _continued(self, task: AgentTask, prompt: str | None = None) -> AgentTask:
        """The task from its latest checkpoint, which only the journal keeps."""
        await self._recorder.journal.committed(self._stored_to)
        conversation = self._recorder.reader.conversation(self.call.id)
        return replace(task, prompt=prompt, conversation=conversation, fork=False, in_new_session=False)

    async def _gate(self, gate: Gate, task: AgentTask, reply: Reply) -> None:
        call = self.call
        await self._recorder.journal.committed()
        if task.worktree and gate.access is not task.scope.access:
            async with call.place.enter(replace(call.scope, access=gate.access), task.worktree) as scope:
                await call.place.run_gate(replace(task, scope=scope), reply, self)
        else:
            await call.place.run_gate(task, reply, self)

    async def _gate_alone(self, gate: Gate, task: AgentTask) -> None:
        """It counts as a write only if it changes a file, or one typo in it would cost every later agent."""
        files = partial(work_fingerprint, task.scope)
        before = await files()
        await self._effects.before("command", Access.READ)
        try:
            await self._gate(gate, task, Reply(""))
        finally:
            if await to_the_end(files()) != before:
                await to_the_end(self._effects.before("command", gate.access))

    async def _keeping_warm(
        self, resting: Iterable[tuple[Backend, AgentTask]], wait: Callable[[], Awaitable[None]]
    ) -> None:
        """While it waits, backends may keep those conversations in their provider's cache."""
        async with task_group() as tasks:
            for backend, task in resting:
                if keep_warm := getattr(backend, "keep_warm", None):
                    tasks.start_soon(keep_warm, task, _CacheKeeper(self, self._shared))
            await wait()
            tasks.cancel_scope.cancel()

    def _task(self, agent: AgentSetup, options: AgentOptions, scope: Scope) -> AgentTask:
        call, reader = self.call, self._recorder.reader
        before = agent.parent and reader.last(CallFinished, agent.parent.record)
        gate_news = f"{before.message}\n\n" if before and before.cause is Cause.GATE else ""
        # The nearest conversation that was saved: a call may have ended before its model said anything.
        conversation, parent = None, agent.parent
        while parent and not (conversation := reader.conversation(parent.record)):
            parent = parent.setup.parent
        return AgentTask(
            prompt=gate_news
            + call.prompt
            + (_EDITS_LEFT if self._rerun.finds_edits and call.may_write else ""),
            route=agent.route,
            scope=scope,
            schema=options.output_schema,
            instructions=self._shared.backends.instructions(call.scope, agent.type),
            tools=agent.type.tools if agent.type else None,
            conversation=conversation,
            fork=options.fork is not None,
            mcp=agent.mcp,
            gate=agent.gate,
            worktree=call.worktree.current if call.worktree else None,
            stall_seconds=options.stall_ms and options.stall_ms / 1000,
            commit_message=self._commit_message() if call.worktree else "",
        )

    def _carried_on(self, agent: AgentSetup, task: AgentTask) -> AgentTask:
        """The task from the last turn of an earlier run's call, if there is one that it can go on from."""
        if (earlier := self._earlier) is None:
            return task
        conversation = self._recorder.reader.conversation(earlier.call)
        if not (conversation and agent.backend.capabilities.continues):
            has_edits = bool(earlier.changed) and self.call.may_write
            return replace(task, prompt=f"{task.prompt}{_EDITS_LEFT}") if has_edits else task
        outcome = earlier.outcome
        self._observations = (
            None if outcome is None or outcome.observations is None else list(outcome.observations)
        )
        self.record(Entry("note", "A resume goes on from here."))
        return replace(task, prompt=None, conversation=conversation, fork=False, in_new_session=True)

    async def _valid_answer(self, agent: AgentSetup, first: AgentTask) -> tuple[Reply, Any]:
        """Has an answer that breaks the schema repaired."""
        task = first
        for attempt in range(1, SCHEMA_ATTEMPTS + 1):
            reply = await self._reply(agent, task)
            value, problems = (reply.text, []) if task.schema is None else read_value(reply.text, task.schema)
            if not problems:
                return reply, value
            self._repairs = attempt
            listed = "\n".join(f"- {problem}" for problem in problems)
            self.record(Entry("note", f"Answer {attempt} does not meet the schema:\n{listed}\n{reply.text}"))
            repair = (
                f"Your answer does not meet the schema:\n{listed}\nGive the whole answer again, corrected."
            )
            task = await self._continued(task, repair)
            if not (agent.backend.capabilities.continues and task.conversation):
                task = replace(first, prompt=f"{first.prompt}\n\nYou answered:\n{reply.text}\n\n{repair}")
        raise CallFailure(
            Cause.SCHEMA,
            f"No answer met the schema in {SCHEMA_ATTEMPTS} attempts:\n{listed}\n"
            f"The last was: {head_and_tail(reply.text, 500)}",
        )

    async def _reply(self, agent: AgentSetup, task: AgentTask) -> Reply:
        """Rides out passing trouble. Each attempt goes on from the conversation so far."""
        backend, trouble = agent.backend, None
        while True:
            turns, checkpoints, began = self._turns, self._checkpoints.count, time.monotonic()
            try:
                await self.wait_for_backoff()
                attempt = backend.run(task, self)
                reply = await (self._watchdog.watch(attempt) if backend.capabilities.streams else attempt)
                self._count_answer()
                return reply
            except CallFailure as failure:
                self._release_budget()
                sent_at, self._sent_at = self._sent_at or began, None
                if failure.cause is Cause.STALLED and not self._watchdog.retry:
                    raise
                now = time.monotonic() - self._slotless_seconds
                if trouble is None or self._turns > turns:
                    trouble = Trouble(sent_at, now)
                trouble.billed += self._was_billed and failure.cause is Cause.CONNECTION
                self._was_billed = False
                pause = self._shared.backoff.failed(
                    self._provider, failure, trouble, sent_at, now - trouble.began
                )
                self.record(Entry("note", f"Trying again after {failure.cause}: {failure.message}"))
            if pause:
                # The calls that go meanwhile show whether the trouble is the provider's or this prompt's.
                if self._shared.backoff.has_answered(self._provider):
                    self._give_up_slot()
                await anyio.sleep(pause)
            if self._checkpoints.count > checkpoints and backend.capabilities.continues:
                task = await self._continued(task)

    @property
    def _provider(self) -> str:
        return self.call.agent.route.model.partition(":")[0] if self.call.agent else ""

    def _count_answer(self) -> None:
        self._release_budget()
        if self._sent_at is not None:
            self._turns += 1
            self._shared.backoff.succeeded(self._provider, self._sent_at)
            self._sent_at, self._was_billed = None, False

    def _release_budget(self) -> None:
        if self._reserved is not None:
            self._shared.budget.release(self._reserved)
            self._reserved = None

    def _give_up_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._shared.slots.release()

    async def _take_slot(self) -> None:
        began = time.monotonic()
        await self._shared.slots.take_again()
        self._has_slot = True
        self._slotless_seconds += time.monotonic() - began

    # What its backend sees: the `Link`.

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        self._count_answer()
        agent, budget = self.call.agent, self._shared.budget
        assert agent is not None
        if self._turns >= agent.max_turns:
            raise budget.overspent() or CallFailure(
                Cause.TURNS,
                f"The agent used its {agent.max_turns} model turns. Resume the run to give it as many again, "
                "or raise maxTurns or max_turns in the config.",
            )
        if self._turns:
            with self.busy():
                if self._effects.must_check_scratch:
                    await self._effects.check_scratch()
                await self._recorder.journal.committed(self._stored_to)
        priority = None if self._turns or self._earlier else self.priority
        await self.wait_for_backoff()
        while not budget.reserve(expected, priority):
            if priority is not None:
                self._give_up_slot()
            with self.busy():
                await budget.wait(expected, priority)
            await self.wait_for_backoff()
        self._reserved, self._sent_at = expected, time.monotonic()

    async def wait_for_backoff(self) -> None:
        slots, backoff = self._shared.slots, self._shared.backoff
        while not self._has_slot or slots.taken > slots.limit or backoff.seconds_left() > 0:
            with self.busy():
                if self._has_slot and slots.taken <= slots.limit:
                    await anyio.sleep(min(backoff.seconds_left(), 60))
                else:
                    self._give_up_slot()
                    await self._take_slot()

    def take_messages(self, *, answered: bool = False) -> list[str]:
        self._count_answer()
        agent, shared = self.call.agent, self._shared
        # With no turn left to read a message in, the answer stands.
        if answered and agent and self._turns >= agent.max_turns:
            return []
        taken = self._inbox.take_messages()
        if agent is None or answered:
            return taken
        is_low = shared.budget.is_nearly_spent(self._last_turn, shared.slots.taken)
        notice = self._inbox.take_notice(self._turns, agent.max_turns, is_budget_low=is_low)
        return [*taken, notice] if notice else taken

    async def before_tool(self, effect: ToolEffect) -> None:
        await self._effects.before(effect, self.call.scope.access)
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
        self._last_turn, self._was_billed = usage, usage.output > 0
        self._release_budget()
        if usage.unpriced and (warning := self._shared.budget.unpriced_warning()):
            self.warn(warning)

    def record(self, entry: Entry) -> None:
        entry = replace(entry, text=self._mask.text(entry.text)) if self._mask else entry
        self._recorder.record(CallSaid(self.call.id, entry))
        if entry.role == "tool_call":
            self._tool_calls += 1
            # A run's state leaves transcripts out, so it would otherwise learn of this a turn late.
            self._recorder.record(CallSpent(self.call.id, NO_USAGE, None, self._tool_calls))
            self._effects.tool_called(entry.text)

    def checkpoint(self, conversation: str, kept: int = 0) -> None:
        conversation = self._mask.checkpoint(conversation) if self._mask else conversation
        self._recorder.record(self._checkpoints.event(conversation, kept))
        self._stored_to = self._recorder.journal.position

    def observed(self, observation: Observation) -> None:
        if self._observations is not None:
            self._observations.append(observation)

    def denied(self, denial: Denial) -> None:
        self._recorder.record(CallDenied(self.call.id, denial))

    def warn(self, text: str) -> None:
        self._recorder.warn(text)

    def doubt(self, text: str) -> None:
        self._recorder.doubt(text, self.call.line)

    def moved(self, host: str) -> None:
        self._recorder.record(CallMoved(self.call.id, host))

    def returned(self, worktree: Worktree) -> None:
        assert self.call.worktree is not None
        self.call.worktree.note(self.call.id, worktree)


class _CacheKeeper:
    """The link of a request that only keeps a cache warm. It is paid for, but takes no turn and no slot."""

    def __init__(self, call: RunningCall, shared: Shared) -> None:
        self._call, self._shared = call, shared

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        if self._shared.budget.overspent() or self._shared.backoff.seconds_left() > 0:
            raise CallFailure(Cause.BUDGET, "No request may be sent now.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)


def _verifiable(call: Call) -> bool:
    agent = call.agent
    return bool(agent and agent.backend.capabilities.verifies and not call.may_write and not agent.gate)
