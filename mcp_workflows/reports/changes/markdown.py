"""Changes as Markdown that can be a pull request's body. What scripts and agents wrote is in code spans."""

import re
from collections.abc import Iterator, Sequence

from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.changes.fates import LEFT_OUT
from mcp_workflows.reports.changes.files import ChangedFile, by_mark, size
from mcp_workflows.reports.changes.model import Branch, ChangeRow, Changes
from mcp_workflows.reports.changes.wording import (
    GONE,
    check_text,
    cost_text,
    name_text,
    origin,
    path_text,
    review_text,
    why,
)
from mcp_workflows.reports.safe_markdown import fenced

_MOST_ROWS = 300
_MOST_PATHS = 20
_COLUMNS = ("Change", "State", "Tries", "Gate", "Review", "Files", "Cost", "Look at")


def changes_markdown(changes: Changes, *, with_command: bool) -> str:
    """The next command names a folder of this machine, so a report that is to be posted leaves it out."""
    if not changes:
        return ""
    parts = ["## Changes"]
    for branch in changes.branches:
        parts += _branch(branch, with_command=with_command)
    if changes.command and with_command:
        parts += ["To merge:", fenced(path_text(changes.command))]
    rows = changes.urgent_first[:_MOST_ROWS]
    if rows:
        table = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, rows)]
        lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |" for cells in table)
        cut = f" The first {len(rows)} are listed." if len(rows) < len(changes.rows) else ""
        parts += [f"{changes.tally}.{cut}", "\n".join(lines)]
    if left := [row for row in changes.rows if row.status in (*LEFT_OUT, "waiting", "ready", "not merged")]:
        lines = (f"- {_code(name_text(row.name))} is {row.status}: {_code(why(row, 500))}" for row in left)
        parts += ["### What is left", "\n".join(line.removesuffix(": ") for line in lines)]
    return "\n\n".join(parts)


def _branch(branch: Branch, *, with_command: bool) -> Iterator[str]:
    extent = GONE if branch.files is None else size(branch.files)
    check = f"{_code(one_line(branch.check, 300))} {check_text(branch)}" if branch.check else "none has run."
    facts = [
        f"**Branch:** {_code(branch.name)} at {branch.span.commit[:12]}: {extent}",
        f"**Base:** {_code(origin(branch))}",
        f"**Check:** {check}",
        *_marks(branch.files or ()),
    ]
    yield "\n".join(f"- {fact}" for fact in facts)
    if not branch.command:
        yield re.sub(r"[\\`*_\[\]<>&~]", r"\\\g<0>", one_line(branch.advice, 400))
    elif with_command:
        yield from (branch.advice, fenced(path_text(branch.command)))


def _marks(files: Sequence[ChangedFile]) -> Iterator[str]:
    for mark, paths in by_mark(files).items():
        rest = f" and {len(paths) - _MOST_PATHS:,} more" if len(paths) > _MOST_PATHS else ""
        named = ", ".join(_code(path_text(path)) for path in paths[:_MOST_PATHS])
        yield f"⚠ **{mark.capitalize()}:** {named}{rest}"


def _cells(row: ChangeRow) -> list[str]:
    return [
        _code(name_text(row.name)),
        row.status if row.status not in LEFT_OUT else f"**{row.status}**",
        str(row.tries or ""),
        row.gate or "",
        f"{row.review or ''} {_code(review_text(row, 160))}".strip(),
        size(row.files) if row.files else "",
        cost_text(row),
        " ".join(_marks(row.files or ())),
    ]


def _code(line: str) -> str:
    """In a code span, text can neither link nor mention anyone."""
    ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    padding = " " * ("`" in line)
    return line and f"{ticks}{padding}{line}{padding}{ticks}"
