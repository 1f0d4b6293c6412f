"""The screens that are read rather than chosen from: one call, and a run's overview."""

from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcp_workflows.domain.run_state import CallState
from mcp_workflows.inspector.banners import call_banner, run_banner
from mcp_workflows.inspector.following import FollowedRun, RunView
from mcp_workflows.inspector.inside_run import InsideRun
from mcp_workflows.inspector.pager import Block, Line, Pager, Typesetter
from mcp_workflows.inspector.styles import AMBER, BLUE, FAINT, GREEN, RED, TEXT, VIOLET
from mcp_workflows.reports.ending import ending
from mcp_workflows.reports.sections import sections, totals
from mcp_workflows.reports.transcript import Passage, call_passages, passages
from mcp_workflows.reports.views import result_text
from mcp_workflows.reports.wording import launch_note

Page = tuple[RunView, list[Line]]

_MOST = 100
# The heading's colour, the text's, and the lines shown in short.
_PASSAGES = {
    "prompt": (BLUE, TEXT, 8),
    "user": (BLUE, TEXT, 4),
    "assistant": (VIOLET, TEXT, 6),
    "tool_call": (AMBER, TEXT, 2),
    "tool_result": (FAINT, FAINT, 2),
    "unread": (AMBER, TEXT, 4),
    "note": (AMBER, FAINT, 3),
    "answer": (GREEN, TEXT, None),
    "failure": (RED, TEXT, None),
}


def passage_block(passage: Passage, *, whole: bool) -> Block:
    colour, text_colour, most = _PASSAGES[passage.kind]
    apart = passage.kind != "tool_result"
    return Block(passage.heading, passage.text, colour, text_colour, None if whole else most, apart)


class TextScreen(InsideRun[Page]):
    def __init__(self, run: FollowedRun) -> None:
        super().__init__(run)
        self.pager = Pager()
        self._typesetter = Typesetter()

    def blocks(self) -> list[Block]:
        """Called in a thread."""
        raise NotImplementedError

    def body(self) -> ComposeResult:
        yield self.pager

    def read(self) -> Page:
        # In this order, so that the last reading of a run holds all of it. One cell is the scroll bar's.
        snapshot = self.followed.snapshot()
        return snapshot, self._typesetter.lines(self.blocks(), self.text_width - 1)


class CallScreen(TextScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("c", "toggle_whole")]

    def __init__(self, run: FollowedRun, call: CallState, *, whole: bool) -> None:
        """`whole` shows every passage uncut, after those of the calls that this one goes on from."""
        super().__init__(run)
        self._call = call
        self._whole = whole
        self._growing = call.status.open

    def call(self) -> CallState:
        return self._call

    def blocks(self) -> list[Block]:
        detail = self.followed.reader.detail(self._call.record)
        blocks = list(map(self._block, call_passages(self.followed.reader, self._call)))
        while self._whole and detail.asked.continues:
            detail = self.followed.reader.detail(detail.asked.continues)
            earlier = map(self._block, passages(detail))
            blocks[:0] = [replace(block, heading=f"{block.heading} (earlier call)") for block in earlier]
        return blocks

    def _block(self, passage: Passage) -> Block:
        return passage_block(passage, whole=self._whole)

    def show(self, reading: Page) -> None:
        self.snapshot, lines = reading
        self.banner.show(call_banner(self._call, self.text_width))
        self.pager.show(lines, follow=self._growing)

    def keys(self) -> dict[str, str]:
        asking = {"a": "answer"} if self.snapshot and self.snapshot.questions else {}
        view = "in short" if self._whole else "conversation"
        return {"esc": "back", "c": view, **asking, **super().keys(), "G": "end", "q": "quit"}

    def action_toggle_whole(self) -> None:
        self._whole = not self._whole
        self._growing = self._call.status.open
        self.read_again()


class OverviewScreen(TextScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "back")]

    def blocks(self) -> list[Block]:
        run = self.followed
        with run.reading:
            state = run.state()
            blocks = [Block("Run", f"{totals(state)}\n{launch_note(run)}")]
            if how := ending(state):
                blocks.append(
                    Block("To go on", f"{how.happened} {how.kept}\n{how.advice} {how.command}", AMBER)
                )
            blocks += [Block(section.title, "\n".join(section.lines)) for section in sections(state, _MOST)]
        if log := run.reader.log():
            blocks.append(Block("Log", "\n".join(log)))
        if not state.status.live and (result := result_text(run, indent=2)) is not None:
            blocks.append(Block("Result", result, GREEN))
        return blocks

    def show(self, reading: Page) -> None:
        opened = self.snapshot is not None
        self.snapshot, lines = reading
        self.banner.show(run_banner(self.snapshot, self.text_width))
        self.pager.show(lines, follow=opened and self.snapshot.status.live)

    def keys(self) -> dict[str, str]:
        return {"esc": "back", **super().keys(), "w": "report", "G": "end", "q": "quit"}
