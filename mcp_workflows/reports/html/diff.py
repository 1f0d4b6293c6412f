"""A change's files, each folded around its lines."""

import re
from collections.abc import Iterator, Sequence

from mcp_workflows.reports.changes.files import ChangedFile, line_totals
from mcp_workflows.reports.changes.text import file_patches
from mcp_workflows.reports.changes.wording import GONE, path_text
from mcp_workflows.reports.html.markup import Markup, tag
from mcp_workflows.workspace.git.diffs import Span
from mcp_workflows.workspace.git.running import GitError

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
# Of the lines above a file's first hunk, those that its heading does not tell.
_TELLING = ("old mode", "new mode", "Binary files", "new file mode 120000", "new file mode 160000")
_UNFOLDED_LINES = 400
_MOST_FILES = 500


def diff_html(span: Span, files: Sequence[ChangedFile] | None, room: int, command: str) -> Iterator[Markup]:
    """The patches share `room` characters, and marked files come first. `command` prints all of it."""
    try:
        found = file_patches(span, files) if files is not None else None
    except GitError:
        found = None
    if found is None:
        yield tag("p", f"There is no diff to show, as {GONE}.", class_="aside")
        return
    found.sort(key=lambda each: not each[0].marks)
    is_cut = len(found) > _MOST_FILES
    for file, patch in found[:_MOST_FILES]:
        # No single file may take all the room that is left.
        shown = patch if len(patch) <= room // 2 else patch[: room // 2].rpartition("\n")[0]
        room -= len(shown)
        is_cut |= shown != patch
        lines = [*_lines(shown), *[tag("span", "… cut here", class_="hunk")] * (shown != patch)]
        is_open = len(lines) <= _UNFOLDED_LINES
        yield tag(
            "details",
            _heading(file),
            tag("div", lines, class_="lines"),
            class_="file",
            open="" if is_open else None,
        )
    if is_cut:
        yield tag("p", "This diff is cut. To read it whole: ", tag("code", command), class_="aside")


def _heading(file: ChangedFile) -> Markup:
    counts = tag("small", "binary") if file.diff.added is None else line_counts_html([file])
    note = tag("small", path_text(file.note)) if file.note else ""
    marks = (tag("mark", mark) for mark in file.marks)
    return tag("summary", tag("code", path_text(file.path)), " ", note, " ", marks, " ", counts)


def line_counts_html(files: Sequence[ChangedFile]) -> Markup:
    added, removed = line_totals(files)
    return tag("span", tag("ins", f"+{added:,}"), " ", tag("del", f"-{removed:,}"), class_="counts")


def _lines(patch: str) -> Iterator[Markup]:
    old = new = 0
    in_hunk = False
    for line in patch.split("\n"):
        if hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield tag("span", line, class_="hunk")
        elif not in_hunk or line.startswith("diff --git "):
            in_hunk = False
            if line.startswith(_TELLING):
                yield tag("span", line, class_="hunk")
        elif line.startswith("+"):
            yield tag("ins", line[1:], data_line=new)
            new += 1
        elif line.startswith("-"):
            yield tag("del", line[1:], data_line=old)
            old += 1
        elif line.startswith(" "):
            yield tag("span", line[1:], data_line=new)
            old, new = old + 1, new + 1
        else:
            yield tag("span", line, class_="hunk")
