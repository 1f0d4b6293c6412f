"""A run's status as compact text that fits a given size, however large the run."""

from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.changes.model import Changes, changes_of
from mcp_workflows.reports.changes.text import branch_lines, change_lines
from mcp_workflows.reports.sections import questions_text, sections, totals
from mcp_workflows.reports.wording import headline, placeholder_note

_LOG_LINES = 5


def status_text(state: RunState, max_bytes: int, report: str = "") -> str:
    """`report` is the result's own report. Only the changes and the reasons for doubt stand above it."""
    changes = changes_of(state)
    for most in (5, 3, 1):
        text = _status_text(state, changes, report, most)
        if len(text.encode()) <= max_bytes:
            return text
    cut = "\n… cut here; the run's report has it all."
    if questions_text(state) not in within_bytes(text, max_bytes - len(cut.encode())):
        cut = f"\n… cut here. Before you answer, read: mcp-workflows status {state.run_id} --view questions"
    return within_bytes(text, max_bytes - len(cut.encode())) + cut


def status_with_report(state: RunState, report: str, max_bytes: int) -> str:
    """`max_bytes` does not count the report."""
    return status_text(state, max_bytes + len(report.encode()), report)


def within_bytes(text: str, max_bytes: int) -> str:
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def _status_text(state: RunState, changes: Changes, report: str, most: int) -> str:
    lines = [headline(state), *filter(None, [placeholder_note(state)]), *branch_lines(changes, most)]
    if changes.rows:
        lines += ["Changes:", *(f"  {line}" for line in change_lines(changes, most))]
    lines += ["", report, "", totals(state)] if report else [totals(state)]
    for section in sections(state, most):
        lines += [f"{section.title}:", *(f"  {line}" for line in section.lines)]
    if recent := list(state.recent_log)[-min(most, _LOG_LINES) :]:
        partly = f" (last {len(recent)} of {state.log_lines:,})" if state.log_lines > len(recent) else ""
        lines += [f"Log{partly}:", *(f"  {one_line(line, 200)}" for line in recent)]
    return "\n".join(lines)
