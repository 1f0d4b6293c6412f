"""The phrases that every view of a run shares. All text that they give is safe for a terminal."""

from collections import Counter
from collections.abc import Iterable

from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.call_kinds import CallKind, count_by, of_agents
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.domain.usage import Usage
from mcp_workflows.reports.changes.fates import LEFT_OUT, landing_tally
from mcp_workflows.store.runs import StoredRun
from mcp_workflows.store.summary import count_failures

NO_PHASE = "(no phase)"

MISSES = {
    Miss.NEW: "new or changed",
    Miss.FAILED: "did not succeed before",
    Miss.UNCERTAIN: "uncertain (in flight when the run died)",
    Miss.UNFINISHED: "had not finished",
    Miss.AFTER_WRITE: "follows a write that changed what it saw",
    Miss.NEW_CONVERSATION: "continues a call that ran again",
    Miss.PLACEHOLDER: "had a mock answer",
    Miss.UNVERIFIABLE: "cannot be verified",
    Miss.CHANGED: "what it looked at has changed",
    Miss.NEW_GATE: "only its gate ran",
    Miss.HURRIED: "had been told to wrap up",
}
_ALSO_COUNTED = (
    "objected",
    "gave_up",
    "unresolved",
    CallStatus.RECOVERED,
    CallStatus.RUNNING,
    CallStatus.QUEUED,
    CallStatus.SKIPPED,
    CallStatus.STOPPED,
    CallStatus.UNCERTAIN,
)


def headline(state: RunState) -> str:
    """The status and the id, then the agents' work and whatever went wrong, counted by cause."""
    agents = of_agents(state.kinds)
    others, looks = state.kinds - agents, count_by(look, agents)
    if failures := _failures(agents):
        parts = [f"{failures.total():,} of {counted(agents.total(), 'call')} failed ({_causes(failures)})"]
    elif agents:
        parts = [f"{count_succeeded(agents):,} of {counted(agents.total(), 'call')} succeeded"]
    else:
        parts = ["no agent calls"]
    if failures := _failures(others):
        parts.append(f"{counted(failures.total(), 'other call')} failed ({_causes(failures)})")
    if skipped := count_by(look, others)[CallStatus.SKIPPED]:
        parts.append(f"{counted(skipped, 'other call')} skipped")
    errors = count_failures(state)
    fates = landing_tally(state)
    if (rejected := errors[Cause.MERGE.value]) > fates["rejected"]:
        parts.append(f"{counted(rejected, 'worktree')} rejected")
    if doubts := errors[Cause.INCOMPLETE.value]:
        parts.append(counted(doubts, "doubt"))
    if script_errors := errors["script_error"]:
        parts.append(counted(script_errors, "script error"))
    parts += [f"{looks[each]:,} {each.replace('_', ' ')}" for each in _ALSO_COUNTED if looks[each]]
    if state.questions:
        parts.append(f"question #{min(state.questions)} open")
    told = "; ".join(filter(None, [_landed_text(fates), ", ".join(parts)]))
    return f"{state.status} {state.run_id} ({one_line(state.started.name, 60)}): {told}"


def _landed_text(fates: Counter[str]) -> str:
    if not fates:
        return ""
    rest = "".join(f", {fates[fate]:,} {fate}" for fate in ("unchanged", *LEFT_OUT) if fates[fate])
    return f"{fates['landed']:,} of {counted(fates.total(), 'change')} landed{rest}"


def _failures(kinds: Counter[CallKind]) -> Counter[str]:
    return count_by(lambda kind: kind.cause, kinds)


def _causes(failures: Counter[str]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in failures.most_common())


def agent_calls(calls: Iterable[CallState]) -> list[CallState]:
    """The calls that count as work. Making a worktree or reading a file list is bookkeeping."""
    return [call for call in calls if call.function == "agent"]


def count_succeeded(agents: Counter[CallKind]) -> int:
    looks = count_by(look, agents)
    return looks["succeeded"] + looks["replayed"]


def progress(state: RunState) -> list[tuple[str, str, str]]:
    """The figures that say how far the work is: a name, a number, and what that is out of."""
    if fates := landing_tally(state):
        return [("Landed", f"{fates['landed']:,}", f"of {counted(fates.total(), 'change')}")]
    agents = of_agents(state.kinds)
    return [("Succeeded", f"{count_succeeded(agents):,}", f"of {counted(agents.total(), 'call')}")]


def look(call: CallState | CallKind) -> str:
    """The word and the colour that a call is shown with. Only an agent's good answer is `succeeded`."""
    if call.function == "ask" and call.status.open:
        return "asking"
    if call.status is not CallStatus.SUCCEEDED:
        return call.status.value
    if call.finding and call.finding != "approved":
        return call.finding
    if call.replayed:
        return "replayed"
    return "succeeded" if call.function == "agent" else "done"


def placeholder_note(state: RunState) -> str:
    if state.started.settings.dry_run:
        return "Dry run: the answers are mock placeholders, nothing was changed and nothing was spent."
    if state.started.settings.model == MOCK or any(call.model == MOCK for call in state.calls):
        return "Model mock: its answers are placeholders, not a model's work."
    return ""


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def dollars(usd: float) -> str:
    if 0 < usd < 0.0001:
        return "under $0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def cost(usage: Usage) -> str:
    if usage.unpriced:
        return f"{dollars(usage.usd)} + unknown" if usage.usd else "cost unknown"
    return ("about " if usage.estimated and usage.usd else "") + dollars(usage.usd)


def spend(usage: Usage) -> str:
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    estimated = " (estimated)" if usage.estimated else ""
    return f"{usage.total - usage.output:,} tokens in{cached}, {usage.output:,} out{estimated}, {cost(usage)}"


def savings(usage: Usage) -> str:
    """A sentence, or nothing."""
    cache, flex = (dollars(usd) if usd > 0 else "" for usd in (usage.cache_saved_usd, usage.flex_saved_usd))
    if cache:
        return f"Caching saved {cache}{flex and f' and the flex tier {flex}'}."
    return flex and f"The flex tier saved {flex}."


def whereabouts(call: CallState) -> list[str]:
    """Nothing for a local call."""
    if call.host:
        return [f"on {one_line(call.host, 60)}"]
    return ["waiting for a worker"] if call.host is not None and call.status.open else []


def history(call: CallState) -> list[str]:
    """How the call came by its answer, if not at the first attempt."""
    facts = [f"not reused: {MISSES[call.miss]}"] if call.miss else []
    if call.continued:
        facts.append("continued from an earlier run")
    if call.repairs:
        facts.append(counted(call.repairs, "schema repair"))
    return facts


def models(call: CallState) -> str:
    """What was asked for and what ran."""
    ran = call.model or call.function
    return one_line(f"{call.model_asked} → {ran}" if call.model_asked not in (None, ran) else ran, 100)


def call_name(call: CallState, width: int = 60) -> str:
    return f"#{call.number} {short_name(call.title, width)}"


def short_name(text: str, width: int) -> str:
    """Paths differ at their ends, so a long one loses its middle."""
    line = one_line(text, 1000)
    if len(line) <= width or "/" not in line.rpartition(" ")[2]:
        return one_line(line, width)
    head = width // 4
    return f"{line[:head]}…{line[len(line) - (width - head - 1) :]}"


def phase_name(title: str) -> str:
    return one_line(title, 80) or NO_PHASE


def by_phase(state: RunState) -> dict[str, list[CallState]]:
    phases: dict[str, list[CallState]] = {title: [] for title in state.phases}
    for call in state.calls:
        phases[call.phase].append(call)
    return phases


def new_usage(calls: Iterable[CallState]) -> Usage:
    return sum((call.usage for call in calls if not call.replayed), Usage())


def launch_note(run: StoredRun) -> str:
    started = run.state().started
    return f"Script: {run.folder.script(started.language)} ({started.language}, {started.dialect} dialect)."
