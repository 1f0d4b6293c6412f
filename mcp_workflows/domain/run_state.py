"""A run as its events so far describe it. Every view is made from this.

It keeps a few small fields per call. Prompts, answers and transcripts stay in the journal.
"""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mcp_workflows.domain import events
from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.call_kinds import CallKind, count_kinds
from mcp_workflows.domain.change import Change, Landing, Role
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.events import Event, Problem, RunStarted
from mcp_workflows.domain.finding import Finding, finding_of
from mcp_workflows.domain.forecast import Forecast
from mcp_workflows.domain.gate_output import brief_failure
from mcp_workflows.domain.status import OPEN, CallStatus, Miss, RunStatus
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.worktree import Worktree

TITLE_CHARS = 120
_MESSAGE_CHARS = 1000
_RECENT_LOG_LINES = 20
_SOUND = (CallStatus.SUCCEEDED, CallStatus.RECOVERED)


@dataclass(slots=True)
class CallState:
    # From 1, in the order asked.
    number: int
    # The call in the journal that holds its prompt, transcript and answer.
    record: int
    function: str
    # Its label, else the start of its prompt. Like all text here, not yet safe for a terminal.
    title: str
    phase: str
    line: int | None
    # The tier or model that the script named, the spec that this resolved to, and what really ran.
    model_asked: str | None
    route: str | None
    model: str | None
    asked_at: float
    status: CallStatus = CallStatus.QUEUED
    replayed: bool = False
    miss: Miss | None = None
    started_at: float | None = None
    ended_at: float | None = None
    usage: Usage = NO_USAGE
    tool_calls: int = 0
    cause: Cause | None = None
    message: str = ""
    # The remote worker that has or had it. Empty while it waits for one, and None for a local call.
    host: str | None = None
    # It went on from the turns or the answer of a call of an earlier run.
    continued: bool = False
    # How often its answer broke the schema.
    repairs: int = 0
    takes_messages: bool = False
    # The number of the call that made this one, if the script did not, and this agent's role for that call.
    parent: int | None = None
    role: Role | None = None
    # The worktree whose conflict this call resolves.
    serves: str = ""
    # The path of the worktree that the call works in, and that worktree's base and tip when the call ended.
    worktree: str = ""
    base: str = ""
    commit: str = ""
    # A reviewer's reason is in `message`.
    finding: Finding | None = None

    @property
    def seconds(self) -> float:
        return (self.ended_at or time.time()) - self.started_at if self.started_at else 0.0


@dataclass(frozen=True)
class Question:
    number: int
    text: str
    choices: tuple[str, ...]
    default: str | None


class RunState:
    """The fold of a run's events. Only `apply` changes it, so every process sees the same."""

    def __init__(self, started: RunStarted, at: float) -> None:
        self.started = started
        self.started_at = self.updated_at = at
        self.status = RunStatus.RUNNING
        self.error: Problem | None = None
        self.calls: list[CallState] = []
        # Titles in the order to show them: the planned ones, then the others as they came.
        self.phases: dict[str, None] = dict.fromkeys(phase.title for phase in started.phases)
        self.phase = ""
        # New spend only: replayed calls cost nothing.
        self.usage = NO_USAGE
        self.errors: list[Problem] = []
        self.warnings: list[str] = []
        self.notice = ""
        self.left_behind = events.LeftBehind()
        self.recent_log: deque[str] = deque(maxlen=_RECENT_LOG_LINES)
        self.log_lines = 0
        self.denials: Counter[Denial] = Counter()
        self.worktrees: dict[str, Worktree] = {tree.path: tree for tree in started.worktrees}
        self.bases = {base.repository: base for base in started.bases}
        self.changes: dict[str, Change] = {}
        self.landings: list[Landing] = list(started.landings)
        # By commit: those that were begun, and that may not have happened.
        self.unconfirmed_landings: dict[str, Landing] = {}
        self.agent_calls = 0
        self.questions: dict[int, Question] = {}
        self.forecast: Forecast | None = None
        # Grows with every event, so that a view can tell when to draw again.
        self.version = 0
        # The name of each change, by the number of its call.
        self._change_of: dict[int, str] = {}
        self._paused_at: float | None = None
        self._paused_seconds = 0.0
        self._kinds = -1, Counter[CallKind]()

    @property
    def run_id(self) -> str:
        return self.started.run_id

    @property
    def elapsed(self) -> float:
        """Seconds since the launch request, not counting pauses."""
        end = self._paused_at or (time.time() if self.status.live else self.updated_at)
        return end - self.started_at - self._paused_seconds

    @property
    def clean(self) -> bool:
        return not self.errors and all(call.status in _SOUND for call in self.calls)

    @property
    def kinds(self) -> Counter[CallKind]:
        """How many calls there are of each kind. One count serves all the parts of a status."""
        if self._kinds[0] != self.version:
            self._kinds = self.version, count_kinds(self.calls)
        return self._kinds[1]

    def apply(self, event: Event, at: float) -> None:
        self.updated_at = at
        if handler := _HANDLERS.get(type(event)):
            handler(self, event)
        # Last, so that what a thread has read meanwhile counts as old.
        self.version += 1

    def orphan(self) -> None:
        """The owner died without recording an end."""
        self.apply(events.RunEnded(RunStatus.INTERRUPTED), self.updated_at)

    def call(self, call: int) -> CallState:
        return self.calls[call - self.started.last_inherited_call - 1]

    def _phase_entered(self, event: events.PhaseEntered) -> None:
        self.phase = event.title
        self.phases[event.title] = None

    def _logged(self, event: events.Logged) -> None:
        self.log_lines += 1
        self.recent_log.append(event.text[:_MESSAGE_CHARS])

    def _warned(self, event: events.Warned) -> None:
        self.warnings.append(event.text)

    def _noticed(self, event: events.Noticed) -> None:
        self.notice = event.text

    def _left_behind(self, event: events.LeftBehind) -> None:
        self.left_behind = event

    def _error_counted(self, event: events.ErrorCounted) -> None:
        self.errors.append(event.problem)

    def _errors_withdrawn(self, event: events.ErrorsWithdrawn) -> None:
        self.errors = [error for error in self.errors if error.about != event.about]

    def _base_chosen(self, event: events.BaseChosen) -> None:
        self.bases[event.repository] = event

    def _change_noted(self, event: events.ChangeNoted) -> None:
        self.changes[event.change.name] = event.change
        self._change_of[event.change.calls[0]] = event.change.name

    def _branch_moved(self, event: events.BranchMoved) -> None:
        if event.is_confirmed:
            self.unconfirmed_landings.pop(event.landing.commit, None)
            self.landings.append(event.landing)
        else:
            self.unconfirmed_landings[event.landing.commit] = event.landing

    def _paused(self, event: events.Paused) -> None:
        self.status = RunStatus.PAUSED if event.paused else RunStatus.RUNNING
        if self._paused_at:
            self._paused_seconds += self.updated_at - self._paused_at
        self._paused_at = self.updated_at if event.paused else None

    def _forecasted(self, event: events.Forecasted) -> None:
        self.forecast = event.forecast

    def _run_ended(self, event: events.RunEnded) -> None:
        self.status, self.error, self.notice = event.status, event.error, ""
        self.questions.clear()
        for call in self.calls:
            if call.status in OPEN:
                lost = call.status is CallStatus.RUNNING and event.status is RunStatus.INTERRUPTED
                call.status = CallStatus.UNCERTAIN if lost else CallStatus.STOPPED
                call.ended_at = self.updated_at

    def _add_call(self, event: events.CallAsked | events.CallReplayed, record: int, title: str) -> CallState:
        call = CallState(
            len(self.calls) + 1,
            record,
            event.function,
            title[:TITLE_CHARS],
            event.phase,
            event.line,
            event.model_asked,
            event.model,
            event.model,
            self.updated_at,
        )
        call.parent, call.role = event.parent and self.call(event.parent).number, event.role
        call.serves = event.serves
        if call.parent and (change := self._change_of.get(call.parent)):
            self.changes[change] = replace(
                self.changes[change], calls=(*self.changes[change].calls, call.number)
            )
        self.calls.append(call)
        self.agent_calls += event.function == "agent"
        self.phases[event.phase] = None
        return call

    def _call_asked(self, event: events.CallAsked) -> None:
        call = self._add_call(event, event.call, event.label or event.prompt)
        call.miss, call.continued, call.takes_messages = (
            event.miss,
            bool(event.carries_on) and not event.starts_afresh,
            event.takes_messages,
        )
        if event.function == "ask" and self.started.settings.attended:
            self.questions[call.number] = Question(call.number, event.prompt, event.choices, event.default)

    def _call_replayed(self, event: events.CallReplayed) -> None:
        call = self._add_call(event, event.record, event.title)
        call.replayed, call.finding = True, event.finding
        self._settle(call, event)
        if event.worktree:
            self.worktrees[event.worktree.path] = event.worktree

    def _call_started(self, event: events.CallStarted) -> None:
        call = self.call(event.call)
        call.status, call.started_at = CallStatus.RUNNING, self.updated_at

    def _call_moved(self, event: events.CallMoved) -> None:
        self.call(event.call).host = event.host

    def _call_spent(self, event: events.CallSpent) -> None:
        call = self.call(event.call)
        call.usage += event.usage
        call.model, call.tool_calls = event.model or call.model, event.tool_calls
        self.usage += event.usage

    def _call_denied(self, event: events.CallDenied) -> None:
        self.denials[event.denial] += 1

    def _worktree_changed(self, event: events.WorktreeChanged) -> None:
        self.worktrees[event.worktree.path] = event.worktree
        if event.call > self.started.last_inherited_call and (call := self.call(event.call)).status.open:
            call.worktree = event.worktree.path

    def _call_finished(self, event: events.CallFinished) -> None:
        call = self.call(event.call)
        self._settle(call, event)
        self.questions.pop(call.number, None)
        call.finding, reason = finding_of(
            call.function, call.role, event.value, in_worktree=bool(call.commit)
        )
        call.message = call.message or reason[:_MESSAGE_CHARS]
        if call.function == "merge" and call.finding:
            left_out = {rejection["name"] for rejection in event.value["rejected"]}
            for step in self.calls[call.number :]:
                if (step.parent, step.role) == (call.number, "resolver") and step.serves in left_out:
                    step.finding = "unresolved"

    def _call_recovered(self, event: events.CallRecovered) -> None:
        call = self.call(event.call)
        call.status, call.cause = CallStatus.RECOVERED, None

    def _settle(self, call: CallState, event: events.CallFinished | events.CallReplayed) -> None:
        message = event.message and brief_failure(event.message)[:_MESSAGE_CHARS]
        call.status, call.cause, call.message = event.status, event.cause, message
        call.usage, call.tool_calls, call.ended_at = event.usage, event.tool_calls, self.updated_at
        call.repairs = event.repairs
        if left := event.worktree:
            call.worktree, call.base, call.commit = left.path, left.base, left.tip


_HANDLERS: dict[type, Callable[[RunState, Any], None]] = {
    events.PhaseEntered: RunState._phase_entered,
    events.Logged: RunState._logged,
    events.Warned: RunState._warned,
    events.Noticed: RunState._noticed,
    events.LeftBehind: RunState._left_behind,
    events.ErrorCounted: RunState._error_counted,
    events.ErrorsWithdrawn: RunState._errors_withdrawn,
    events.BaseChosen: RunState._base_chosen,
    events.ChangeNoted: RunState._change_noted,
    events.BranchMoved: RunState._branch_moved,
    events.Paused: RunState._paused,
    events.Forecasted: RunState._forecasted,
    events.RunEnded: RunState._run_ended,
    events.CallAsked: RunState._call_asked,
    events.CallReplayed: RunState._call_replayed,
    events.CallStarted: RunState._call_started,
    events.CallMoved: RunState._call_moved,
    events.CallSpent: RunState._call_spent,
    events.CallDenied: RunState._call_denied,
    events.WorktreeChanged: RunState._worktree_changed,
    events.CallRecovered: RunState._call_recovered,
    events.CallFinished: RunState._call_finished,
}
