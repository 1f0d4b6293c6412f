"""A run's result, calls and log as whole texts, and the run as JSON."""

import json
import re
from typing import Any, Literal

from mcp_workflows.domain.run_state import CallState
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.steering import numbered_call
from mcp_workflows.domain.text import counted, one_line, printable
from mcp_workflows.domain.usage import Usage
from mcp_workflows.reports.changes.markdown import changes_markdown
from mcp_workflows.reports.changes.model import changes_of
from mcp_workflows.reports.changes.text import call_file_lines, diff_text
from mcp_workflows.reports.costs import cost_text
from mcp_workflows.reports.safe_markdown import fenced, safe_markdown
from mcp_workflows.reports.sections import questions_text, trouble_lines
from mcp_workflows.reports.transcript import unread_messages
from mcp_workflows.reports.wording import (
    call_name,
    cost,
    dollars,
    duration,
    headline,
    history,
    look,
    models,
    phase_name,
    placeholder_note,
    spend,
    whereabouts,
)
from mcp_workflows.reports.worktrees import kept_worktrees
from mcp_workflows.store.runs import StoredRun
from mcp_workflows.store.summary import summarize

View = Literal["result", "report", "agents", "agent", "log", "questions", "cost", "diff"]

_REPORT_CHARS = 200_000
_POSTED_REASONS = 10
# What JSON may hold raw but `printable` would drop.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def run_json(run: StoredRun) -> dict[str, Any]:
    state = run.state()
    forecast = {"forecast": state.forecast} if state.forecast else {}
    result = None if state.status.live else run.folder.read_result()
    worktrees = [worktree.as_json() for worktree in kept_worktrees(state)]
    return {**summarize(state, run.folder), "worktrees": worktrees, "result": result, **forecast}


def as_json(value: Any) -> str:
    """ASCII, so that it is safe for any terminal and any encoding."""
    return json.dumps(value, default=vars)


def view_text(run: StoredRun, view: View, agent: int | None = None) -> str:
    if view == "result":
        text = result_text(run)
        return "The script has returned no result." if text is None else text
    if view == "report":
        return _report_to_post(run)
    if view == "agents":
        return "\n".join(map(call_line, run.state().calls)) or "The script has made no call."
    if view == "questions":
        return questions_text(run.state()) or "No question is open."
    if view == "cost":
        return cost_text(run.state())
    if view == "diff":
        return diff_text(run.state(), numbered_call(run.state(), agent) if agent else None)
    if view == "agent":
        return call_text(run, numbered_call(run.state(), agent))
    return printable("\n".join(run.reader.log())) or "The script has logged nothing."


def result_text(run: StoredRun, indent: int | None = None) -> str | None:
    """Text as it is, less control characters; anything else as JSON that parses to the very same value."""
    text = run.folder.result_text()
    if text is None:
        return None
    if text.startswith('"'):
        return printable(json.loads(text))
    if indent:
        text = json.dumps(json.loads(text), indent=indent, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def result_report(run: StoredRun) -> str | None:
    """The Markdown under the result's key `report`, safe for a terminal and for any viewer."""
    text = None if run.state().status.live else run.folder.result_text()
    # A result may be megabytes, and most have no report.
    if not text or not text.startswith("{") or '"report"' not in text:
        return None
    report = json.loads(text).get("report")
    if not isinstance(report, str) or not report.strip():
        return None
    cut = "\n\n… cut here; the result has it whole." if len(report) > _REPORT_CHARS else ""
    return safe_markdown(report[:_REPORT_CHARS]) + cut


def _report_to_post(run: StoredRun) -> str:
    """It is read far from the run's status, so it says what the status would have warned of."""
    state = run.state()
    report = result_report(run)
    account = fenced("\n".join([headline(state), *trouble_lines(state, _POSTED_REASONS)]))
    changes = changes_markdown(changes_of(state), with_command=False)
    if not (report or changes):
        return f"This run has no report.\n\n{account}"
    trouble = "" if state.status is RunStatus.COMPLETED else account
    return "\n\n".join(filter(None, [placeholder_note(state), report, changes, trouble]))


def call_line(call: CallState) -> str:
    facts = [phase_name(call.phase), models(call), *whereabouts(call)]
    if call.replayed:
        facts.append("replayed")
    elif call.started_at:
        facts += [
            counted(call.usage.total, "token"),
            counted(call.tool_calls, "tool call"),
            duration(call.seconds),
        ]
    facts += history(call)
    outcome = look(call).replace("_", " ") if call.finding not in (None, "approved") else call.status
    failure = f" {call.cause}: {one_line(call.message, 200)}" if call.cause else ""
    return f"{call_name(call)}: {outcome} [{', '.join(facts)}]{failure}"


def call_text(run: StoredRun, call: CallState) -> str:
    detail = run.reader.detail(call.record)
    effort = f", effort {detail.asked.effort}" if detail.asked.effort else ""
    parts = [f"{call_line(call)}\nScript line {call.line}{effort}; {spend(call.usage)}"]
    # Before the transcript, which may run to many pages.
    if files := call_file_lines(run.state(), call, detail):
        parts.append("\n".join(["[changed files]", *files]))
    if (outcome := detail.finished) and outcome.message:
        parts.append(f"[{outcome.cause or outcome.status}]\n{outcome.message}")
    if outcome and outcome.value is not None:
        value = outcome.value
        parts.append(
            f"[answer]\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        )
    parts.append(f"[prompt]\n{detail.asked.prompt}")
    unread = unread_messages(run.reader, call, [(entry.role, entry.text) for entry in detail.transcript])
    for index, entry in enumerate(detail.transcript):
        heading = " ".join(
            filter(None, (entry.role, entry.tool, f"({unread[index]})" if index in unread else ""))
        )
        parts.append(f"[{heading}]\n{entry.text}")
    return printable("\n\n".join(parts))


def runs_text(summaries: list[dict[str, Any]], most: int | None = None) -> str:
    """The first `most` runs, and what all of them cost."""
    if not summaries:
        return ""
    lines = [_run_line(summary) for summary in summaries[:most]]
    if older := len(summaries) - len(lines):
        lines.append(f"… and {older:,} older ones, which --json lists too.")
    costs = [summary["usage"]["cost_usd"] for summary in summaries]
    about = (
        "about "
        if any(each["usage"]["estimated"] and each["usage"]["cost_usd"] for each in summaries)
        else ""
    )
    unknown = f", without {costs.count(None):,} whose cost is unknown" if None in costs else ""
    total = f"{about}{dollars(sum(filter(None, costs)))}"
    return "\n".join([*lines, f"Total: {total} for {counted(len(costs), 'run')}{unknown}."])


def _run_line(summary: dict[str, Any]) -> str:
    if "model" not in summary:
        return f"{summary['status']} {summary['run_id']}: {one_line(summary['error']['message'], 400)}"
    calls, usd = summary["agents"], summary["usage"]["cost_usd"]
    spent = "cost unknown" if usd is None else cost(Usage(usd=usd, estimated=summary["usage"]["estimated"]))
    return (
        f"{summary['status']} {summary['run_id']} ({one_line(summary['name'], 60)}): "
        f"{calls['succeeded']:,} of {counted(calls['total'], 'call')} succeeded, {spent}, "
        f"{duration(summary['elapsed_ms'] / 1000)}, {summary['started_at'][:16].replace('T', ' ')} UTC"
    )
