"""A run as the live view shows it. Every string but `report` is text, and the page keeps it so."""

from typing import Any

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.steering import numbered_call
from mcp_workflows.domain.text import counted, head_and_tail, one_line, printable
from mcp_workflows.reports.changes.model import changes_of
from mcp_workflows.reports.ending import ending, out_of_contact
from mcp_workflows.reports.safe_markdown import markdown_html
from mcp_workflows.reports.sections import sections
from mcp_workflows.reports.transcript import call_passages
from mcp_workflows.reports.views import result_report, result_text
from mcp_workflows.reports.wording import (
    cost,
    dollars,
    duration,
    look,
    models,
    phase_name,
    placeholder_note,
    progress,
    spend,
    whereabouts,
)
from mcp_workflows.server.live_view.changes import changes_json
from mcp_workflows.server.news import time_left
from mcp_workflows.server.parameters import LiveQuery
from mcp_workflows.store.runs import StoredRun

Json = dict[str, Any]

_ENTRIES_WHILE_LIVE = 20
_ENTRIES_AT_THE_END = 1000
# The page has parts of its own for these.
_NOT_AS_TEXT = ("Waiting", "Failures", "Phases")
_LOG_LINES = 2000
_LOG_LINE_BYTES = 10_000
_RESULT_BYTES = 100_000
_TRANSCRIPT_BYTES = 400_000
_SHORTEST_PASSAGE_BYTES = 400


def overview(run: StoredRun, query: LiveQuery) -> Json:
    """The run's overview, with the calls that have changed since the view last asked."""
    state = run.state()
    live = state.status.live
    report = result_report(run)
    result = None if live else result_text(run, indent=2)
    return {
        "id": state.run_id,
        "name": one_line(state.started.name, 80),
        "status": state.status.value,
        "live": live,
        "cursor": state.updated_at,
        "notices": list(filter(None, [placeholder_note(state), one_line(state.notice, 300)])),
        "ending": (how := ending(state)) and vars(how),
        "cutOff": vars(out_of_contact(state)),
        "progress": progress(state),
        "changes": changes_json(changes_of(state), state, query),
        "elapsed": duration(state.elapsed),
        "left": time_left(state),
        "cost": cost(state.usage),
        "budget": _budget(state),
        "questions": [
            {
                "number": question.number,
                "text": printable(question.text),
                "choices": [printable(choice) for choice in question.choices],
                "default": printable(question.default or ""),
            }
            for question in state.questions.values()
        ],
        "sections": [
            {"title": section.title, "text": "\n".join(section.lines)}
            for section in sections(state, _ENTRIES_WHILE_LIVE if live else _ENTRIES_AT_THE_END)
            if section.title not in _NOT_AS_TEXT
        ],
        "log": printable("\n".join(state.recent_log)),
        "logLines": state.log_lines,
        "hasMoreLog": state.log_lines > len(state.recent_log),
        "phases": list(dict.fromkeys(map(phase_name, state.phases))),
        "calls": [_call(call) for call in _listed(state) if not live or _has_changed(call, query.since)],
        "report": report and markdown_html(report),
        "result": result and head_and_tail(result, _RESULT_BYTES),
    }


def _listed(state: RunState) -> list[CallState]:
    """A change has a row of its own, which tells of its own call and of its landings, unless those broke."""
    if state.started.settings.dry_run:
        return state.calls
    return [call for call in state.calls if call.function not in ("change", "land") or call.cause]


def _has_changed(call: CallState, since: float) -> bool:
    # A call can get one of these states long after it has ended.
    if call.status is CallStatus.RECOVERED or call.finding == "unresolved":
        return True
    if call.status.open and call.started_at:
        return True
    return (call.ended_at or call.asked_at) >= since


def _call(call: CallState) -> Json:
    facts = [counted(call.tool_calls, "tool call")] if call.tool_calls else []
    return {
        "number": call.number,
        "title": one_line(call.title, 120),
        "phase": phase_name(call.phase),
        "look": look(call),
        "isAgent": call.function == "agent",
        "isOpen": call.status.open,
        "cause": call.cause,
        "why": one_line(call.message, 200) if call.cause else "",
        "time": duration(call.seconds) if call.started_at else "",
        "facts": " · ".join([*facts, *whereabouts(call)]),
    }


def _budget(state: RunState) -> Json | None:
    """The limit that is nearest to being reached."""
    settings, usage = state.started.settings, state.usage
    limits = []
    if settings.budget_usd:
        limits.append((usage.usd / settings.budget_usd, f"of {dollars(settings.budget_usd)}"))
    if tokens := settings.budget_tokens:
        limits.append((usage.output / tokens, f"{usage.output:,} of {tokens:,} tokens out"))
    if usage.unpriced and (tokens := settings.max_unpriced_tokens):
        limits.append((usage.unpriced / tokens, f"{usage.unpriced:,} of {tokens:,} unpriced tokens"))
    if not limits:
        return None
    share, text = max(limits)
    return {"share": min(share, 1), "text": text}


def log(run: StoredRun, start: int) -> list[str]:
    lines = run.reader.log()[start : start + _LOG_LINES]
    return [printable(head_and_tail(line, _LOG_LINE_BYTES)) for line in lines]


def transcript(run: StoredRun, number: int) -> Json:
    state = run.state()
    call = numbered_call(state, number)
    parts = call_passages(run.reader, call)
    share = max(_TRANSCRIPT_BYTES // len(parts), _SHORTEST_PASSAGE_BYTES)
    texts = [head_and_tail(part.text, share) for part in parts]
    is_cut = any(text != part.text for text, part in zip(texts, parts, strict=True))
    whole = f"Long passages are cut. To read them whole: mcp-workflows status {state.run_id} --agent {number}"
    return {
        **_call(call),
        "about": f"{models(call)}; {'replayed at no cost' if call.replayed else spend(call.usage)}",
        "takesMessages": call.status.open and call.takes_messages,
        "isRunningAgent": call.status is CallStatus.RUNNING and call.function == "agent",
        "passages": [
            {"kind": part.kind, "heading": one_line(part.heading, 100), "text": printable(text)}
            for text, part in zip(texts, parts, strict=True)
        ],
        "cut": whole if is_cut else "",
    }
