"""A run's changes in the inspector: their list, and the screen of one with its diff and its transcripts."""

from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from mcp_workflows.inspector.following import FollowedRun
from mcp_workflows.inspector.pager import Block
from mcp_workflows.inspector.styles import AMBER, BLUE, FAINT, GREEN, RED, badge, faint, mark
from mcp_workflows.inspector.table import Column
from mcp_workflows.inspector.text_screens import Page, TextScreen, passage_block
from mcp_workflows.reports.changes.files import line_totals
from mcp_workflows.reports.changes.model import ChangeRow
from mcp_workflows.reports.changes.text import file_patches
from mcp_workflows.reports.changes.wording import (
    GONE,
    cost_text,
    file_line,
    mark_phrases,
    name_text,
    review_text,
    why,
)
from mcp_workflows.reports.transcript import call_passages
from mcp_workflows.reports.wording import call_name
from mcp_workflows.workspace.git.running import GitError

_VERDICT_COLOURS = {"passed": GREEN, "approved": GREEN, "failed": RED}


def _title(row: ChangeRow) -> Text:
    return Text.assemble(("! " if row.marks else "  ", f"bold {AMBER}"), name_text(row.name))


def _verdict(word: str | None) -> Text:
    return Text(word or "", _VERDICT_COLOURS.get(word or "", AMBER))


def _lines(row: ChangeRow) -> Text:
    added, removed = line_totals(row.files or ())
    return Text.assemble((f"+{added}", GREEN), " ", (f"-{removed}", RED)) if row.files else Text()


CHANGE_COLUMNS: list[Column[ChangeRow]] = [
    Column("  Change", _title, 14, grow=1, keeps_path=True),
    Column("State", lambda row: mark(row.status, row.status), 12),
    Column("Tries", lambda row: Text(str(row.tries or "")), 5, right=True),
    Column("Gate", lambda row: _verdict(row.gate), 8),
    Column("Review", lambda row: _verdict(row.review), 8),
    Column("Files", lambda row: Text(str(len(row.files or ()) or "")), 5, right=True),
    Column("Lines", _lines, 10, right=True),
    Column(
        "Cost", lambda row: Text(cost_text(row).replace("cost ", "").replace("about ", "~")), 7, right=True
    ),
]


def change_banner(row: ChangeRow) -> Text:
    """Three lines."""
    title = Text.assemble(badge(row.status), "  ", (name_text(row.name), "bold"))
    if row.after:
        title.append(faint(f"  after {', '.join(map(name_text, row.after))}"))
    review = review_text(row)
    said = Text(why(row)) if why(row) else faint(review and f"Reviewer: {review}")
    return Text("\n").join([title, said, Text("; ".join(mark_phrases(row.files or (), 3)), AMBER)])


class ChangeScreen(TextScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("c", "toggle_transcripts")]

    def __init__(self, run: FollowedRun, row: ChangeRow) -> None:
        super().__init__(run)
        self._row = row
        self._shows_transcripts = False
        self._diff: tuple[object, list[Block]] = (None, [])

    def blocks(self) -> list[Block]:
        rows = self.followed.changes().rows
        row = self._row = next((each for each in rows if each.name == self._row.name), self._row)
        if self._shows_transcripts:
            return [
                replace(passage_block(passage, whole=True), heading=f"{call_name(call)}: {passage.heading}")
                for call in row.calls
                if call.function == "agent"
                for passage in call_passages(self.followed.reader, call)
            ]
        texts = {"Why not": row.reason, "Writer": row.account, "Reviewer": row.review_reason}
        if self._diff[0] != row.span:
            self._diff = row.span, _diff_blocks(row)
        return [Block(heading, text) for heading, text in texts.items() if text] + self._diff[1]

    def show(self, reading: Page) -> None:
        self.snapshot, lines = reading
        self.banner.show(change_banner(self._row))
        self.pager.show(lines, follow=False)

    def keys(self) -> dict[str, str]:
        other = "diff" if self._shows_transcripts else "transcripts"
        return {"esc": "back", "c": other, **super().keys(), "G": "end", "q": "quit"}

    def action_toggle_transcripts(self) -> None:
        self._shows_transcripts = not self._shows_transcripts
        self.pager.scroll_home(animate=False)
        self.read_again()


def _diff_blocks(row: ChangeRow) -> list[Block]:
    try:
        found = file_patches(row.span, row.files) if row.span and row.files else []
    except GitError:
        found = []
    if row.span and not found and row.files != ():
        return [Block("Diff", f"There is none to show, as {GONE}.", text_colour=FAINT)]
    return [
        Block(file_line(file), patch[patch.find("\n@@") + 1 :], AMBER if file.marks else BLUE, is_patch=True)
        for file, patch in found
    ]
