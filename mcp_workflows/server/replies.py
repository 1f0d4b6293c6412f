"""Tool replies: text of at most 8 KB that starts with the status and ends with the next useful call."""

import json
from collections.abc import Set
from typing import Any

import mcp_types as types

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.text import head_and_tail, printable
from mcp_workflows.reports.sections import questions_text
from mcp_workflows.reports.status import status_text, within_bytes
from mcp_workflows.reports.views import result_report, result_text
from mcp_workflows.reports.wording import headline, launch_note
from mcp_workflows.store.runs import StoredRun

MAX_BYTES = 8000
# Room for the lines around a page or a result.
_FRAME_BYTES = 300
_STATUS_BYTES = 5500
_NOTES_BYTES = 1500
_REPORT_BYTES = 3800
_NO_RESULT = (
    "The script returned nothing. For a result, end it with a top-level return, such as "
    "`return await main()`, and resume this run."
)


def text_reply(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=within_bytes(printable(text), MAX_BYTES))])


def error_reply(message: str) -> types.CallToolResult:
    text = head_and_tail(printable(message), MAX_BYTES)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def call(tool: str, **arguments: Any) -> str:
    given = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in arguments.items()
        if value is not None
    )
    return f"{tool}({', '.join(given)})"


def summary(run: StoredRun, notes: str, last: str) -> str:
    state = run.state()
    notes = "\n".join(filter(None, [launch_note(run), within_bytes(notes, _NOTES_BYTES)]))
    report = result_report(run)
    head = f"{_status_with(report, state) if report else status_text(state, _STATUS_BYTES)}\n{notes}"
    if (questions := questions_text(state)) not in head:
        return page(headline(state), questions, 0, last, run_id=state.run_id, view="questions")
    if state.status.live or (result := result_text(run)) is None:
        return f"{head}\n{last}"
    if state.status is RunStatus.COMPLETED and result == "null" == run.folder.result_text():
        head += f"\n{_NO_RESULT}"
    room = MAX_BYTES - _FRAME_BYTES - len(f"{head}{last}".encode())
    shown = within_bytes(result, room)
    if report and shown != result:
        # The report is above already, and the rest as whole JSON is of more use than a cut copy of both.
        rest = json.dumps({key: value for key, value in json.loads(result).items() if key != "report"})
        if len(rest) <= room:
            return f"{head}\nThe result's key report is left out below.\nResult:\n{rest}\n{last}"
    return f"{head}\nResult:\n{_with_the_rest(shown, result, state, 'result')}\n{last}"


def _status_with(report: str, state: RunState) -> str:
    # The changes stand above the report, and tell much of what the report would.
    room = _REPORT_BYTES // 2 if state.changes or state.landings else _REPORT_BYTES
    shown = _with_the_rest(within_bytes(report, room), report, state, "report")
    return status_text(state, _STATUS_BYTES, shown)


def _with_the_rest(shown: str, text: str, state: RunState, view: str) -> str:
    if len(shown) == len(text):
        return text
    rest = call("workflow_status", run_id=state.run_id, view=view, offset=len(shown))
    return f"{shown}\n[Cut at {len(shown):,} of {len(text):,} characters. The rest: {rest}]"


def page(head: str, text: str, offset: int, last: str, **view: Any) -> str:
    """`text` from the character `offset`. `view` is the workflow_status call that shows it."""
    if offset > len(text):
        raise Refusal(f"offset {offset} is past the end: this view has {len(text)} characters.")
    room = MAX_BYTES - _FRAME_BYTES - len(f"{head}{last}".encode())
    shown = within_bytes(text[offset : offset + room], room)
    if offset + len(shown) == len(text):
        return f"{head}\n{shown}\n{last}"
    if (line_end := shown.rfind("\n")) > len(shown) // 2:
        shown = shown[: line_end + 1]
    end = offset + len(shown)
    rest = call("workflow_status", **view, offset=end)
    return f"{head}\n{shown}\n[Cut at {end:,} of {len(text):,} characters.] Next: {rest}"


def next_step(state: RunState, wait_seconds: float, with_user: Set[int]) -> str:
    """`with_user` are the questions that the client already shows in a dialog."""
    run_id = state.run_id
    wait = call("workflow_status", run_id=run_id, wait_seconds=int(wait_seconds) or wait_seconds)
    resume = call("workflow", resume_from_run_id=run_id)
    if questions := state.questions.keys() - with_user:
        answer = call("workflow_stop", run_id=run_id, action="continue", agent=min(questions), answer="…")
        return f"Next: put the whole question to the user and answer with {answer}. Then keep waiting: {wait}"
    if state.status is RunStatus.PAUSED:
        return f"Next: {call('workflow_stop', run_id=run_id, action='continue')}, then keep waiting: {wait}"
    if state.status.live:
        return f"Next: the run is still going, so do not end your turn. Keep waiting: {wait}"
    if state.started.settings.dry_run:
        return f"Next: fix any error above and tell the user the forecast. To run it for real: {resume}"
    if state.status is RunStatus.COMPLETED:
        details = call("workflow_status", run_id=run_id, view="agents")
        return f"Next: give the user the result. For each call: {details}"
    if state.status is RunStatus.STOPPED:
        return f"Next: nothing, unless the user wants it to go on, reusing finished calls: {resume}"
    if state.error and state.error.line and not state.error.cause:
        mended = call("workflow", resume_from_run_id=run_id, script="…")
        return f"Next: fix the script and run it again, reusing finished calls: {mended}"
    failed = next((call.number for call in state.calls if call.status is CallStatus.FAILED), None)
    look = (
        f" See why: {call('workflow_status', run_id=run_id, view='agent', agent=failed)}." if failed else ""
    )
    return f"Next: tell the user what is missing.{look} To go on, reusing finished calls: {resume}"
