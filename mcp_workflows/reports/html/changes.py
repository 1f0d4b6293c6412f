"""Changes as HTML. The report and the live view are put together from the same parts."""

from collections.abc import Iterator

from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.text import counted, head_and_tail, one_line
from mcp_workflows.reports.changes.files import ChangedFile, by_mark
from mcp_workflows.reports.changes.model import Branch, ChangeRow, Changes
from mcp_workflows.reports.changes.wording import (
    GONE,
    check_text,
    cost_text,
    listed,
    name_text,
    origin,
    review_text,
    tries_text,
    why,
)
from mcp_workflows.reports.html.charts import charts, tone
from mcp_workflows.reports.html.diff import diff_html, line_counts_html
from mcp_workflows.reports.html.markup import Child, Markup, badge, tag
from mcp_workflows.reports.wording import look

_ALL_DIFFS_CHARS = 10_000_000
_ONE_DIFF_CHARS = 400_000
_TEXT_BYTES = 4000
_MARKED_PATHS = 8


def branches_html(changes: Changes) -> Iterator[Markup]:
    yield from map(_branch, changes.branches)
    if changes.command:
        yield tag(
            "div", tag("p", changes.advice, tag("code", changes.command, class_="command")), class_="branch"
        )


def _branch(branch: Branch) -> Markup:
    extent = GONE if branch.files is None else _size(branch.files)
    check: Child = "No check has run on it."
    if branch.check:
        check = (tag("code", one_line(branch.check, 300)), " ", check_text(branch))
    return tag(
        "div",
        tag("p", tag("b", branch.name), " ", tag("small", f"from {origin(branch)} · ", extent)),
        tag("p", check),
        _marks(branch.files or ()),
        tag("p", branch.advice, " ", tag("code", branch.command, class_="command") if branch.command else ""),
        class_=f"branch {branch.gate or 'unjudged'}",
    )


def changes_html(changes: Changes, state: RunState) -> Iterator[Markup]:
    """For a page without scripts, which holds every diff."""
    yield tag("p", changes.tally, class_="aside")
    yield from charts(changes, state.started_at)
    room = min(_ALL_DIFFS_CHARS // max(len(changes.rows), 1), _ONE_DIFF_CHARS)
    for row in changes.urgent_first:
        # A link to something inside a fold unfolds it.
        about = tag("div", row_about(row), id=row.anchor)
        diff = tag("div", row_diff(row, state.run_id, room))
        yield tag("details", tag("summary", row_summary(row)), about, diff, class_="change")


def row_summary(row: ChangeRow) -> Iterator[Markup]:
    facts: list[Child] = [
        tries_text(row),
        tag("span", f"gate {row.gate}", class_=row.gate) if row.gate else "",
        tag("span", f"review {row.review}", class_=row.review) if row.review else "",
        _size(row.files) if row.files else "",
    ]
    yield badge(tone(row))
    yield tag("b", name_text(row.name))
    yield tag("span", (tag("span", fact) for fact in facts if fact), class_="facts")
    yield tag("span", cost_text(row), class_="cost")
    if reason := why(row):
        yield tag("span", reason, class_="why")
    if reason := review_text(row, 200):
        yield tag("span", f"Reviewer: {reason}", class_="review")
    yield from _marks(row.files or ())


def row_about(row: ChangeRow) -> Iterator[Markup]:
    # What the summary has shown whole is not said again.
    texts = {
        "Task": row.task if row.task != row.name else "",
        "After": ", ".join(map(name_text, row.after)),
        "Writer": row.account,
        "Reviewer": row.review_reason if len(row.review_reason) > 200 else "",
        "Why not": row.reason if len(row.reason) > 300 or "\n" in row.reason.strip() else "",
    }
    for heading, text in texts.items():
        if text:
            yield tag(
                "div", tag("h4", heading), tag("pre", head_and_tail(text.strip(), _TEXT_BYTES)), class_="said"
            )
    links = [
        tag(
            "a",
            f"#{call.number} {call.role or call.function}",
            href=f"#call-{call.number}",
            class_=look(call),
            title=look(call),
        )
        for call in row.calls
        if call.function in ("agent", "shell", "check") or call.cause
    ]
    if links:
        yield tag("div", tag("h4", "Transcripts"), tag("p", links, class_="links"), class_="said")


def row_diff(row: ChangeRow, run_id: str, room: int = _ONE_DIFF_CHARS) -> Iterator[Markup]:
    if row.span:
        command = f"mcp-workflows status {run_id} --view diff --agent {row.last_call}"
        yield from diff_html(row.span, row.files, room, command)


def _size(files: tuple[ChangedFile, ...]) -> Child:
    return counted(len(files), "file"), " ", line_counts_html(files)


def _marks(files: tuple[ChangedFile, ...]) -> Iterator[Markup]:
    if marks := by_mark(files):
        each = (
            tag("mark", tag("b", mark), " ", listed(paths, _MARKED_PATHS)) for mark, paths in marks.items()
        )
        yield tag("span", each, class_="marks")
