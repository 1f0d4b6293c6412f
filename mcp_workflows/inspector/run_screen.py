"""One run: its phases beside their calls."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from mcp_workflows.domain.run_state import CallState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import one_line
from mcp_workflows.inspector.banners import call_banner, run_banner
from mcp_workflows.inspector.changes import CHANGE_COLUMNS, ChangeScreen, change_banner
from mcp_workflows.inspector.following import SETBACK, FollowedRun, Phase, RunView
from mcp_workflows.inspector.inside_run import InsideRun
from mcp_workflows.inspector.screen import Banner
from mcp_workflows.inspector.styles import VIOLET, clock, faint, mark, short_count
from mcp_workflows.inspector.table import Column, Table
from mcp_workflows.inspector.text_screens import CallScreen, OverviewScreen
from mcp_workflows.reports.changes.model import ChangeRow
from mcp_workflows.reports.wording import look, phase_name

# A phase is marked by the first of these that any of its calls has.
_TELLING = (
    CallStatus.RUNNING,
    CallStatus.FAILED,
    CallStatus.QUEUED,
    CallStatus.UNCERTAIN,
    CallStatus.STOPPED,
    CallStatus.SKIPPED,
    SETBACK,
    CallStatus.SUCCEEDED,
    CallStatus.RECOVERED,
)


def _phase_title(phase: Phase) -> Text:
    status = next((status for status in _TELLING if phase.statuses[status]), CallStatus.QUEUED)
    name = "All" if phase.title is None else phase_name(phase.title)
    return Text.assemble(mark(status), " ", name if phase.calls else faint(name))


def _progress(phase: Phase) -> Text:
    total = phase.statuses.total()
    if total >= 1000:
        return faint(f"{phase.settled * 100 // total}%")
    return faint(f"{phase.settled}/{total}" if total else "")


def _call_title(call: CallState) -> Text:
    return Text.assemble(mark(look(call)), faint(f" {call.number:>2} "), one_line(call.title, 120))


def _model(call: CallState) -> Text:
    """The part that tells models apart. The lines below the list have the whole name."""
    name = (call.model or call.function).split(":", 1)[-1].rsplit("/", 1)[-1]
    return faint(one_line(name.removeprefix("claude-"), 60))


def _tokens(call: CallState) -> Text:
    if call.replayed:
        return Text("replayed", VIOLET)
    return Text(
        f"{'~' if call.usage.estimated else ''}{short_count(call.usage.total)}" * bool(call.usage.total)
    )


_PHASE_COLUMNS: list[Column[Phase]] = [
    Column("Phase", _phase_title, grow=1),
    Column("", _progress, 7, right=True),
]
_CALL_COLUMNS: list[Column[CallState]] = [
    Column("Call", _call_title, 20, grow=3, keeps_path=True),
    Column("Asked", lambda call: faint(one_line(call.model_asked or "", 20)), 8, needs=74),
    Column("Model", _model, 10, grow=1, needs=50),
    Column("Tokens", _tokens, 8, right=True),
    Column("Tools", lambda call: Text(str(call.tool_calls or "")), 5, right=True),
    Column("Time", lambda call: Text(clock(call.seconds) if call.started_at else ""), 6, right=True),
]


class RunScreen(InsideRun[RunView]):
    AUTO_FOCUS = "#phases"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "conversation"),
        Binding("o", "overview"),
        Binding("f", "next_failure"),
    ]

    def __init__(self, run: FollowedRun) -> None:
        super().__init__(run)
        self._changes = Table(CHANGE_COLUMNS, lambda row: row.name, id="changes")
        self._phases = Table(_PHASE_COLUMNS, lambda phase: phase.title, id="phases")
        self._calls = Table(_CALL_COLUMNS, lambda call: call.number, id="calls")
        self._facts = Banner(id="facts")

    def body(self) -> ComposeResult:
        yield self._changes
        yield Horizontal(self._phases, self._calls)
        yield self._facts

    def read(self) -> RunView:
        return self.followed.snapshot()

    def show(self, reading: RunView) -> None:
        is_first, self.snapshot = self.snapshot is None, reading
        rows = reading.changes.rows if reading.status.live else reading.changes.urgent_first
        self._changes.display = bool(rows)
        # The table's heading and its border take a line each.
        self._changes.styles.height = len(rows) + 2
        self._changes.show(rows)
        if rows and is_first:
            self.set_focus(self._changes)
        self.banner.show(run_banner(reading, self.text_width))
        self._calls.placeholder = "No calls yet." if reading.status.live else "No calls."
        self._phases.show([reading.whole, *reading.phases])
        self._show_calls()

    def _show_calls(self) -> None:
        if (phase := self._phases.selected) and phase.calls is not self._calls.rows:
            self._calls.show(phase.calls)
        if row := self._change():
            self._facts.show(change_banner(row))
        else:
            call = self._calls.selected
            self._facts.show(call_banner(call, self.text_width) if call else Text())

    def _change(self) -> ChangeRow | None:
        return self._changes.selected if self.focused is self._changes else None

    def call(self) -> CallState | None:
        return self._calls.selected if self.focused is self._calls else None

    def keys(self) -> dict[str, str]:
        failures = (
            {"f": "failure"} if self.snapshot and self.snapshot.whole.statuses[CallStatus.FAILED] else {}
        )
        seeing = {"c": "conversation"} if self.call() else {}
        rest = {"o": "overview", "w": "report", **failures, "esc": "back", "q": "quit"}
        other = {"tab": "calls" if self._change() else "next list"} if self._changes.rows else {}
        return {"enter": "diff" if self._change() else "open", **other, **super().keys(), **seeing, **rest}

    def on_table_moved(self) -> None:
        self._show_calls()
        self.show_keys()

    def on_descendant_focus(self) -> None:
        self._show_calls()
        self.show_keys()

    def action_choose(self) -> None:
        if row := self._change():
            self.open(ChangeScreen(self.followed, row))
        elif (call := self.call()) is None:
            self._show_calls()
            self.set_focus(self._calls if self._calls.rows else self._phases)
        elif look(call) == "asking":
            self.action_answer()
        else:
            self.open(CallScreen(self.followed, call, whole=False))

    def action_back(self) -> None:
        if self.focused is self._calls:
            self.set_focus(self._phases)
        else:
            self.action_leave()

    def action_left(self) -> None:
        self.action_back()

    def action_conversation(self) -> None:
        if call := self._calls.selected:
            self.open(CallScreen(self.followed, call, whole=True))

    def action_overview(self) -> None:
        self.open(OverviewScreen(self.followed))

    def action_next_failure(self) -> None:
        failed = [index for index, call in enumerate(self._calls.rows) if call.cause]
        if not failed:
            self.tell("No call in this list has failed.")
            return
        self.set_focus(self._calls)
        self._calls.move_to(next((index for index in failed if index > self._calls.cursor), failed[0]))
