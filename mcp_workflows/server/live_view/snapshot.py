"""A run as the live view shows it. Every string but `report` is text, and the page keeps it so."""

from collections import defaultdict
from typing import Any

import mcp_types as types

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.steering import numbered_call
from mcp_workflows.domain.text import counted, head_and_tail, one_line, printable
from mcp_workflows.reports.html.timeline import look
from mcp_workflows.reports.safe_markdown import markdown_html
from mcp_workflows.reports.sections import sections
from mcp_workflows.reports.transcript import passages
from mcp_workflows.reports.views import result_report, result_text
from mcp_workflows.reports.wording import (
    cost,
    dollars,
    duration,
    headline,
    models,
    phase_name,
    placeholder_note,
    spend,
    whereabouts,
)
from mcp_workflows.server.news import time_left
from mcp_workflows.store.runs import StoredRun

Json = dict[str, Any]

_ENTRIES_OF_A_SECTION = 20
# The page has parts of its own for these.
_NOT_AS_TEXT = ("Waiting", "Failures", "Phases")
_FAILURES_OF_A_CAUSE = 20
_RESULT_BYTES = 100_000
_TRANSCRIPT_BYTES = 400_000
_SHORTEST_PASSAGE_BYTES = 400


def reply(run: StoredRun | None, since: float = 0, agent: int | None = None) -> types.CallToolResult:
    """With the calls that changed from `since` on, and the transcript of call `agent`."""
    if run is None:
        waiting = types.TextContent(text="No such run is live.")
        return types.CallToolResult(content=[waiting], structured_content={"run": None})
    data = {"run": _run(run, since), "transcript": _transcript(run, agent) if agent else None}
    return types.CallToolResult(
        content=[types.TextContent(text=headline(run.state()))], structured_content=data
    )


def _run(run: StoredRun, since: float) -> Json:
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
        "failures": _failures(state),
        "sections": [
            {"title": section.title, "text": "\n".join(section.lines)}
            for section in sections(state, _ENTRIES_OF_A_SECTION)
            if section.title not in _NOT_AS_TEXT
        ],
        "log": printable("\n".join(state.recent_log)),
        "logLines": state.log_lines,
        "phases": list(dict.fromkeys(map(phase_name, state.phases))),
        "calls": [_call(call) for call in state.calls if not live or _has_changed(call, since)],
        "report": report and markdown_html(report),
        "result": result and head_and_tail(result, _RESULT_BYTES),
    }


def _has_changed(call: CallState, since: float) -> bool:
    # A failed call turns into a recovered one long after it has ended.
    if call.status is CallStatus.RECOVERED or (call.status.open and call.started_at):
        return True
    return (call.ended_at or call.asked_at) >= since


def _call(call: CallState) -> Json:
    facts = [counted(call.tool_calls, "tool call")] if call.tool_calls else []
    return {
        "number": call.number,
        "title": one_line(call.title, 120),
        "phase": phase_name(call.phase),
        "look": "asking" if call.function == "ask" and call.status.open else look(call),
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


def _failures(state: RunState) -> list[Json]:
    causes: dict[str, list[CallState]] = defaultdict(list)
    for call in state.calls:
        if call.cause:
            causes[call.cause.value].append(call)
    return [
        {
            "cause": cause,
            "count": len(calls),
            "calls": [
                {"number": call.number, "title": one_line(call.title, 60), "why": one_line(call.message, 200)}
                for call in calls[:_FAILURES_OF_A_CAUSE]
            ],
        }
        for cause, calls in sorted(causes.items(), key=lambda item: -len(item[1]))
    ]


def _transcript(run: StoredRun, number: int) -> Json:
    state = run.state()
    call = numbered_call(state, number)
    parts = passages(run.reader.detail(call.record))
    share = max(_TRANSCRIPT_BYTES // len(parts), _SHORTEST_PASSAGE_BYTES)
    texts = [head_and_tail(part.text, share) for part in parts]
    is_cut = any(text != part.text for text, part in zip(texts, parts, strict=True))
    whole = f"Long passages are cut. To read them whole: mcp-workflows status {state.run_id} --agent {number}"
    return {
        **_call(call),
        "about": f"{models(call)}; {'replayed at no cost' if call.replayed else spend(call.usage)}",
        "isOpen": call.status.open,
        "isRunningAgent": call.status is CallStatus.RUNNING and call.function == "agent",
        "passages": [
            {"kind": part.kind, "heading": one_line(part.heading, 100), "text": printable(text)}
            for text, part in zip(texts, parts, strict=True)
        ],
        "cut": whole if is_cut else "",
    }
