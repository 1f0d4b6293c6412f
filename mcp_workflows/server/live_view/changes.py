"""A run's changes for the live view, as HTML: the rows that it lists, and the diffs that it lacks."""

from typing import Any

from mcp_workflows.domain.run_state import RunState
from mcp_workflows.reports.changes.model import ChangeRow, Changes
from mcp_workflows.reports.html.changes import branches_html, row_about, row_diff, row_summary
from mcp_workflows.reports.html.charts import charts
from mcp_workflows.server.parameters import LiveQuery


def changes_json(changes: Changes, state: RunState, query: LiveQuery) -> dict[str, Any] | None:
    if not changes:
        return None
    words = query.search.lower().split()
    # A short list keeps its order, so that no row moves under the pointer.
    ordered = changes.rows if len(changes.rows) <= query.changes else changes.urgent_first
    found = [row for row in ordered if _matches(row, words)]
    rows = found[: query.changes] + [row for row in found[query.changes :] if row.anchor in query.opened]
    return {
        "branches": "".join(branches_html(changes)),
        "tally": changes.tally,
        "charts": "".join(charts(changes, state.started_at)),
        "rows": [_row(row, state.run_id, query.opened.get(row.anchor)) for row in rows],
        "unlisted": len(found) - len(rows),
    }


def _matches(row: ChangeRow, words: list[str]) -> bool:
    if not words:
        return True
    text = " ".join([row.name, row.status, row.reason, *row.marks, *(file.path for file in row.files or ())])
    return all(word in text.lower() for word in words)


def _row(row: ChangeRow, run_id: str, shown: str | None) -> dict[str, Any]:
    """`shown` is the version of the diff that the view has, and None for a row that is not open."""
    version = f"{row.span.base}..{row.span.commit}" if row.span else "none"
    is_stale = shown not in (None, version)
    return {
        "id": row.anchor,
        "summary": "".join(row_summary(row)),
        "about": None if shown is None else "".join(row_about(row)),
        "diff": {"version": version, "html": "".join(row_diff(row, run_id))} if is_stale else None,
    }
