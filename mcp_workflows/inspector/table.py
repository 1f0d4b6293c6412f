"""A list with a cursor. It draws only the rows in sight, so their number does not matter."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mcp_workflows.inspector.styles import BLUE, CURSOR, FAINT, IDLE_CURSOR, faint, fitted

Row = TypeVar("Row")


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], Text]
    width: int = 0
    # Its share of the width that the others leave.
    grow: int = 0
    right: bool = False
    # It is left out of a table narrower than this.
    needs: int = 0
    # Paths differ at their ends, so a cell that ends in one loses its middle.
    keeps_path: bool = False


class Table(ScrollView, Generic[Row], can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)"),
        Binding("up,k", "step(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("pageup", "page(-1)"),
        Binding("home,g", "first"),
        Binding("end,G", "last"),
        Binding("enter,right,l", "screen.choose"),
        Binding("left,h", "screen.left"),
    ]

    class Moved(Message):
        pass

    def __init__(self, columns: Sequence[Column[Row]], key: Callable[[Row], Hashable], id: str) -> None:
        super().__init__(id=id)
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        # Shown while there are no rows.
        self.placeholder = ""
        self._columns = columns
        self._key = key

    @property
    def selected(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: Sequence[Row]) -> None:
        """The cursor stays on its row, wherever that now is; if it is gone, it goes to the top."""
        old, self.rows = self.selected, rows
        self.virtual_size = Size(0, len(rows) + 1)
        wanted = None if old is None else self._key(old)
        if self.cursor >= len(rows) or self._key(rows[self.cursor]) != wanted:
            self.move_to(next((index for index, row in enumerate(rows) if self._key(row) == wanted), 0))
        self.refresh()

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        top = max(min(self.scroll_offset.y, self.cursor), self.cursor - self._rows_in_sight + 1)
        self.scroll_to(y=top, animate=False, force=True)
        self.refresh()
        self.post_message(self.Moved())

    @property
    def _rows_in_sight(self) -> int:
        return max(self.size.height - 1, 1)

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._rows_in_sight)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(len(self.rows))

    async def on_click(self, event: events.Click) -> None:
        position = event.get_content_offset(self)
        if position and position.y > 0 and (index := self.scroll_offset.y + position.y - 1) < len(self.rows):
            self.move_to(index)
            if event.chain > 1:
                await self.run_action("screen.choose")

    def render_line(self, y: int) -> Strip:
        width, index = self.scrollable_content_region.width, self.scroll_offset.y + y - 1
        style = self.rich_style
        if y == 0:
            line = self._line(" ", lambda column: faint(column.title), width)
        elif index < len(self.rows):
            here = index == self.cursor
            pointer = "▌" if here and self.has_focus else " "
            line = self._line(pointer, lambda column: column.cell(self.rows[index]), width)
            if here:
                style += Style(bgcolor=CURSOR if self.has_focus else IDLE_CURSOR)
        else:
            line = Text(f" {self.placeholder}" if index == 0 else "", FAINT)
        segments = Text.assemble(line).render(self.app.console)
        return Strip(segments).adjust_cell_length(width, Style()).apply_style(style)

    def _line(self, pointer: str, cell: Callable[[Column[Row]], Text], width: int) -> Text:
        columns = [column for column in self._columns if column.needs <= width]
        spare = max(width - 1 - sum(column.width + 1 for column in columns), 0)
        shares = sum(column.grow for column in columns)
        line = Text.assemble((pointer, BLUE))
        for column in columns:
            extra = spare * column.grow // shares if column.grow else 0
            spare, shares = spare - extra, shares - column.grow
            text, room = cell(column), column.width + extra
            if column.keeps_path and len(text) > room and "/" in text.plain.rpartition(" ")[2]:
                text = Text.assemble(text[: room // 3], "…", text[len(text) - (room - room // 3 - 1) :])
            line.append(fitted(text, room, right=column.right)).append(" ")
        return line
