"""Reads a run in threads, and gives the screens snapshots that a later read does not reshape."""

import threading
from collections import Counter
from dataclasses import dataclass

from mcp_workflows.domain.run_state import CallState, Question, RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.usage import Usage
from mcp_workflows.reports.changes.model import Changes, changes_of
from mcp_workflows.reports.wording import by_phase, placeholder_note
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import StoredRun
from mcp_workflows.store.summary import count_failures

SETBACK = "objected"


@dataclass(frozen=True)
class Phase:
    # None for all of the run's calls.
    title: str | None
    calls: list[CallState]
    # Beside agents, other calls count only until they succeed. An objection or the like is a `SETBACK`.
    statuses: Counter[str]

    @property
    def settled(self) -> int:
        return self.statuses.total() - self.statuses[CallStatus.QUEUED] - self.statuses[CallStatus.RUNNING]


@dataclass(frozen=True)
class RunView:
    run_id: str
    name: str
    status: RunStatus
    elapsed: float
    usage: Usage
    whole: Phase
    phases: list[Phase]
    failures: Counter[str]
    questions: list[Question]
    error: str
    notice: str
    changes: Changes


class FollowedRun(StoredRun):
    """May be read from several threads, as steering waits in one while the screen reads in another."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.reading = threading.RLock()
        self._changes = -1, Changes([], [])

    def state(self) -> RunState:
        with self.reading:
            return super().state()

    def changes(self) -> Changes:
        """Git is asked again only when the run has moved on."""
        with self.reading:
            if (state := self.state()).version != self._changes[0]:
                self._changes = state.version, changes_of(state)
            return self._changes[1]

    def snapshot(self) -> RunView:
        with self.reading:
            state = self.state()
            return RunView(
                run_id=state.run_id,
                name=state.started.name,
                status=state.status,
                elapsed=state.elapsed,
                usage=state.usage,
                whole=_phase(None, list(state.calls)),
                phases=[_phase(title, calls) for title, calls in by_phase(state).items()],
                failures=count_failures(state),
                questions=list(state.questions.values()),
                error=state.error.message if state.error else "",
                notice=state.notice or placeholder_note(state),
                changes=self.changes(),
            )


def _phase(title: str | None, calls: list[CallState]) -> Phase:
    has_agents = any(call.function == "agent" for call in calls)
    counted = (
        call
        for call in calls
        if call.function == "agent"
        or not has_agents
        or (call.status is not CallStatus.SUCCEEDED and call.function != "change")
    )
    statuses = Counter[str](
        SETBACK if call.finding not in (None, "approved") else call.status for call in counted
    )
    return Phase(title, calls, statuses)
