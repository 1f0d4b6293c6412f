"""A run's new spend by phase, by model and by script line, the largest first. Replayed calls cost nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.domain.usage import Usage
from mcp_workflows.reports.wording import agent_calls, new_usage, phase_name, savings, spend

_SUBJECTS: dict[str, Callable[[CallState], str]] = {
    "Phase": lambda call: phase_name(call.phase),
    "Model": lambda call: one_line(call.model or "unknown", 100),
    "Script line": lambda call: f"line {call.line}" if call.line else "(no line)",
}


@dataclass(frozen=True)
class Spending:
    name: str
    calls: list[CallState]
    usage: Usage

    @staticmethod
    def of(name: str, calls: list[CallState]) -> "Spending":
        return Spending(name, calls, new_usage(calls))

    @property
    def replayed(self) -> int:
        return sum(call.replayed for call in self.calls)


def spendings(state: RunState) -> dict[str, list[Spending]]:
    """The spend by subject. Empty if no agent has started."""
    calls = [call for call in agent_calls(state.calls) if call.started_at or call.replayed]
    found = {}
    for subject, name_of in _SUBJECTS.items() if calls else ():
        groups: dict[str, list[CallState]] = defaultdict(list)
        for call in calls:
            groups[name_of(call)].append(call)
        unsorted = (Spending.of(name, some) for name, some in groups.items())
        found[subject] = sorted(unsorted, key=lambda each: (-each.usage.usd, -each.usage.total))
    return found


def cost_notes(state: RunState) -> Iterator[str]:
    if unpriced := state.usage.unpriced:
        yield f"No price is known for {unpriced:,} tokens, so the sums in dollars leave them out."
    if state.usage.estimated:
        yield "Some are estimates: the model did not report its usage, or is newer than the price list."
    if any(call.replayed for call in state.calls):
        yield "Replayed calls cost nothing, and their tokens are not counted."


def cost_text(state: RunState) -> str:
    lines = [f"Total: {spend(state.usage)}. {savings(state.usage)}".rstrip(), *cost_notes(state)]
    for subject, groups in spendings(state).items():
        lines.append(f"By {subject.lower()}:")
        for group in groups:
            share = f" ({group.usage.usd / state.usage.usd:.0%})" if state.usage.usd else ""
            calls = counted(len(group.calls), "call") + f" ({group.replayed:,} replayed)" * bool(
                group.replayed
            )
            # A line's number alone would send the reader to the script.
            sample = f"; first: {one_line(group.calls[0].title, 60)}" if subject == "Script line" else ""
            lines.append(f"  {group.name}: {calls}, {spend(group.usage)}{share}{sample}")
    return "\n".join(lines)
