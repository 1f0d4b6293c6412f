"""What a poll adds to a live run's status: what is new since the last one, and the time left."""

import time
from collections import Counter, defaultdict
from statistics import fmean

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.text import counted
from mcp_workflows.reports.wording import call_name, duration, phase_name

_NAMED_CALLS = 4
_NAMED_PHASES = 3


class News:
    """Tells each finished call, new phase and log line of one run once."""

    def __init__(self) -> None:
        self._told_at: float | None = None
        self._calls: set[int] = set()
        self._phases: set[str] = set()
        self._log_lines = 0

    def take(self, state: RunState) -> str:
        """Empty the first time, when the status itself is the news."""
        settled = [call for call in state.calls if call.ended_at and call.number not in self._calls]
        begun = dict.fromkeys(call.phase for call in state.calls if call.started_at and call.phase)
        phases = [phase_name(title) for title in begun if title not in self._phases]
        log_lines, since = state.log_lines - self._log_lines, self._told_at
        self._calls.update(call.number for call in settled)
        self._phases.update(begun)
        self._told_at, self._log_lines = time.monotonic(), state.log_lines
        if since is None:
            return ""
        parts = [f"began {', '.join(phases[-_NAMED_PHASES:])}"] if phases else []
        for status in (CallStatus.FAILED, CallStatus.SKIPPED, CallStatus.RECOVERED, CallStatus.SUCCEEDED):
            if calls := [call for call in settled if call.status is status]:
                names = ", ".join(call_name(call, 30) for call in calls[:_NAMED_CALLS])
                parts.append(f"{len(calls):,} {status} ({names}{', …' * (len(calls) > _NAMED_CALLS)})")
        if log_lines:
            parts.append(counted(log_lines, "log line"))
        ago = duration(self._told_at - since)
        return f"New since the last poll, {ago} ago: {'; '.join(parts) or 'nothing'}."


def seconds_left(state: RunState) -> float | None:
    """For the calls asked so far, if each takes as long as those of its phase did. None if unknown."""
    agents: dict[CallStatus, list[CallState]] = defaultdict(list)
    for call in state.calls:
        if call.function == "agent" and not call.replayed:
            agents[call.status].append(call)
    took: dict[str, list[float]] = defaultdict(list)
    for call in agents[CallStatus.SUCCEEDED]:
        took[call.phase].append(call.seconds)
    running, queued = agents[CallStatus.RUNNING], Counter(call.phase for call in agents[CallStatus.QUEUED])
    if state.status is not RunStatus.RUNNING or not took or not (running or queued):
        return None
    usual = {phase: fmean(seconds) for phase, seconds in took.items()}
    overall = fmean(usual.values())
    left = [max(usual.get(call.phase, overall) - call.seconds, 0) for call in running]
    each = {phase: usual.get(phase, overall) for phase in queued}
    total = sum(left) + sum(each[phase] * count for phase, count in queued.items())
    # Backoff or a provider can allow fewer at once than the run's own limit.
    at_once = len(running) or state.started.settings.concurrency
    # Where all have outlasted the usual time, the past says nothing.
    return max(total / at_once, *left, *each.values()) or None


def time_left(state: RunState) -> str:
    """Such as "about 3 min". Empty if unknown."""
    if (seconds := seconds_left(state)) is None:
        return ""
    if seconds < 90:
        return f"about {max(round(seconds), 1)} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
