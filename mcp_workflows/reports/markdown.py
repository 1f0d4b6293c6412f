"""A run's report as Markdown. Except for the result's own report, what scripts wrote is in code blocks."""

import re

from mcp_workflows.reports.changes.markdown import changes_markdown
from mcp_workflows.reports.changes.model import changes_of
from mcp_workflows.reports.ending import ending
from mcp_workflows.reports.safe_markdown import fenced
from mcp_workflows.reports.sections import sections, totals
from mcp_workflows.reports.views import call_line, result_report, result_text
from mcp_workflows.reports.wording import headline, placeholder_note
from mcp_workflows.store.runs import StoredRun

_MOST = 1000
_LISTED_CALLS = 200
_RESULT_CHARS = 200_000


def markdown_report(run: StoredRun) -> str:
    state = run.state()
    parts = [_escaped(headline(state)), placeholder_note(state)]
    changes, report = changes_markdown(changes_of(state), with_command=True), result_report(run) or ""
    parts += [changes, report, "## The run" * bool(changes or report)]
    if how := ending(state):
        parts += [_escaped(f"{how.happened} {how.kept} {how.advice}"), fenced(how.command)]
    parts.append(_escaped(totals(state)))
    for section in sections(state, _MOST):
        parts += [f"## {section.title}", fenced("\n".join(section.lines))]
    if (result := result_text(run)) is not None:
        parts += ["## Result", fenced(result[:_RESULT_CHARS])]
        if len(result) > _RESULT_CHARS:
            parts.append(f"That is the first {_RESULT_CHARS:,} characters; result.json has it whole.")
    if state.calls:
        parts += ["## Calls", fenced("\n".join(map(call_line, state.calls[:_LISTED_CALLS])))]
        if len(state.calls) > _LISTED_CALLS:
            whole = f"mcp-workflows status {state.run_id} --view agents"
            parts.append(f"Those are the first {_LISTED_CALLS} calls; `{whole}` lists them all.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&~]", r"\\\g<0>", text)
