"""The parts of a run's report, most urgent first. Each shows at most `most` entries of a kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_workflows.domain.call_kinds import CallKind, count_by, of_agents
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.events import Problem
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import counted, head_and_tail, one_line, printable
from mcp_workflows.reports.forecast import forecast_lines
from mcp_workflows.reports.wording import (
    MISSES,
    call_name,
    cost,
    count_succeeded,
    duration,
    look,
    phase_name,
    savings,
    spend,
    whereabouts,
)
from mcp_workflows.reports.worktrees import worktree_lines
from mcp_workflows.store.summary import all_warnings

# The causes of the errors that tell of work which did not land.
_LEFT_OUT = (Cause.MERGE, Cause.BLOCKED, Cause.UNJUDGED)


@dataclass(frozen=True)
class ReportSection:
    title: str
    lines: list[str]


def sections(state: RunState, most: int) -> list[ReportSection]:
    found = {
        "Error": _lines(state.error.message, most * 400) if state.error else [],
        "Waiting": list(filter(None, [one_line(state.notice or "", 300), questions_text(state)])),
        "Failures": list(_failures(state, most)),
        "Rejected work": _cut(_rejections(state), most * 2),
        "Doubts": _cut(_doubts(state), most * 2),
        "Script errors": list(_script_errors(state, most)),
        "Recovered": _cut(_recoveries(state), most),
        "Schema repairs": _cut(_repairs(state), most),
        "Forecast": forecast_lines(state.forecast, most * 3) if state.forecast else [],
        "Phases": _cut(list(_phases(state, most)), most * 6),
        "Resume": list(_resume(state)),
        "Worktrees": list(worktree_lines(state, most)),
        "Your checkout": _undo(state),
        "Scratch folder": _scratch_files(state, most),
        "Denied": _cut(_denials(state), most),
        "Warnings": _cut([one_line(warning, 400) for warning in all_warnings(state)], most * 2),
    }
    return [ReportSection(title, lines) for title, lines in found.items() if lines]


def trouble_lines(state: RunState, most: int) -> list[str]:
    """Why the run is not `completed`."""
    error = _lines(state.error.message, most * 400) if state.error else []
    noted = _cut([*_doubts(state), *_rejections(state)], most * 2)
    return [*error, *noted, *_failures(state, most), *_script_errors(state, most)]


def questions_text(state: RunState) -> str:
    """Never cut or joined into one line: a person may approve what a question shows."""
    texts = []
    for question in state.questions.values():
        parts = [f"Question #{question.number}: {question.text}"]
        if question.choices:
            parts.append(f"Choices: {' | '.join(question.choices)}")
        if question.default:
            parts.append(f"(default: {question.default})")
        texts.append(("\n" if "\n" in question.text else " ").join(parts))
    return printable("\n".join(texts))


def totals(state: RunState) -> str:
    settings = state.started.settings
    reach = f"{settings.access} access{' and web' if settings.web else ''}"
    facts = f"{duration(state.elapsed)}, {spend(state.usage)}; {one_line(settings.model, 80)}, {reach}."
    return f"{facts} {savings(state.usage)}".rstrip()


def _lines(text: str, max_bytes: int) -> list[str]:
    return printable(head_and_tail(text, max_bytes)).split("\n")


def _cut(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"… and {len(lines) - most:,} more"]


def _failures(state: RunState, most: int) -> Iterator[str]:
    causes: dict[str, list[CallState]] = defaultdict(list)
    for call in state.calls:
        if call.cause:
            causes[call.cause].append(call)
    for cause, calls in sorted(causes.items(), key=lambda item: -len(item[1])):
        yield f"{cause}: {counted(len(calls), 'call')}"
        alike: dict[str, list[CallState]] = defaultdict(list)
        for call in calls:
            alike[call.message].append(call)
        groups = sorted(alike.values(), key=len, reverse=True)
        for group in groups[:most]:
            others = f" and {len(group) - most:,} more" if len(group) > most else ""
            yield f"  {', '.join(map(call_name, group[:most]))}{others}: {one_line(group[0].message, 300)}"
        if rest := sum(map(len, groups[most:])):
            yield f"  … and {rest:,} more"


def _rejections(state: RunState) -> list[str]:
    return [one_line(problem.message, 400) for problem in state.errors if problem.cause in _LEFT_OUT]


def _doubts(state: RunState) -> list[str]:
    return [one_line(problem.message, 400) for problem in state.errors if problem.cause is Cause.INCOMPLETE]


def _recoveries(state: RunState) -> list[str]:
    return [
        f"{call_name(call)} passed its gate later. At first: {one_line(call.message, 300)}"
        for call in _with_status(state, CallStatus.RECOVERED)
    ]


def _repairs(state: RunState) -> list[str]:
    """An answer that took many attempts to fit its schema is often a placeholder."""
    repaired = [call for call in state.calls if call.repairs and call.status is CallStatus.SUCCEEDED]
    return [
        f"{call_name(call)} met its schema after {counted(call.repairs, 'repair')}"
        for call in sorted(repaired, key=lambda call: -call.repairs)
    ]


def _script_errors(state: RunState, most: int) -> Iterator[str]:
    problems = (problem for problem in state.errors if problem.cause not in (*_LEFT_OUT, Cause.INCOMPLETE))
    alike = Counter(problem.message for problem in problems if not _ended_the_run(problem, state))
    for message, count in alike.most_common(most):
        first, *rest = _lines(message, 200 + most * 150)
        yield first if count == 1 else f"{count:,} times: {first}"
        yield from rest
    if len(alike) > most:
        yield f"… and {len(alike) - most:,} more"


def _ended_the_run(problem: Problem, state: RunState) -> bool:
    """A refusal that nothing caught comes back as the run's error, with its type's name in front."""
    if state.error is None or state.error.line != problem.line:
        return False
    return state.error.message.partition("\n")[0].endswith(problem.message.partition("\n")[0])


def _phases(state: RunState, most: int) -> Iterator[str]:
    kinds: dict[str, Counter[CallKind]] = defaultdict(Counter)
    for kind, count in state.kinds.items():
        kinds[kind.phase][kind] = count
    running = [call for call in _with_status(state, CallStatus.RUNNING) if call.function != "change"]
    for title in state.phases:
        yield f"{phase_name(title)}: {_phase_tally(kinds[title])}"
        for call in [each for each in running if each.phase == title][:most]:
            facts = [duration(call.seconds), counted(call.tool_calls, "tool call"), *whereabouts(call)]
            yield f"  {call_name(call)} ({', '.join(facts)})"


def _with_status(state: RunState, status: CallStatus) -> list[CallState]:
    has_any = any(kind.status is status for kind in state.kinds)
    return [call for call in state.calls if call.status is status] if has_any else []


def _phase_tally(kinds: Counter[CallKind]) -> str:
    """Only agents count as work. Of the other calls, only trouble is told."""
    agents = of_agents(kinds)
    looks = count_by(_trouble, kinds)
    parts = [f"{count_succeeded(agents):,}/{agents.total():,} succeeded"] if agents else []
    parts += [
        f"{counted(count, 'check')} failed"
        if each == "check_failed"
        else f"{count:,} {each.replace('_', ' ')}"
        for each, count in looks.items()
    ]
    return ", ".join(parts) or ("no agent calls" if kinds else "no calls")


def _trouble(kind: CallKind) -> str | None:
    is_told = kind.function not in ("change", "land") or kind.cause
    return look(kind) if is_told and look(kind) not in ("succeeded", "replayed", "done") else None


def _resume(state: RunState) -> Iterator[str]:
    if old := state.started.resumed_from:
        replayed = sum(call.replayed for call in state.calls)
        dry = state.started.settings.dry_run
        reused = "would be reused" if dry else "reused"
        yield f"{counted(replayed, 'call')} {reused} from {old}, replayed at no cost."
        if not dry and (before := state.started.usage_before).total:
            yield f"With the runs before it, the chain's cost is: {cost(before + state.usage)}."
        for miss, count in Counter(call.miss for call in state.calls if call.miss).most_common():
            yield f"{count:,} {'would run' if dry else 'ran live'}: {MISSES[miss]}"
        if continued := sum(call.continued and bool(call.started_at) for call in state.calls):
            went = "would go" if dry else "went"
            yield f"{counted(continued, 'call')} {went} on from turns that were already paid for."


def _undo(state: RunState) -> list[str]:
    is_due = state.left_behind.can_undo and not state.status.live
    return [f"To take back what this run changed there: mcp-workflows undo {state.run_id}"] * is_due


def _scratch_files(state: RunState, most: int) -> list[str]:
    """Agents call that folder /tmp."""
    left = state.left_behind
    lines = [one_line(path, 400) for path in left.scratch_files[:most]]
    has_more = left.has_more or len(left.scratch_files) > most
    return [*lines, f"… and more in {printable(state.started.settings.scratch or '')}"] if has_more else lines


def _denials(state: RunState) -> list[str]:
    return [
        f"{one_line(denial.action, 200)} ({count:,}x). To allow it: {one_line(denial.setting, 200)}"
        for denial, count in state.denials.most_common()
    ]
