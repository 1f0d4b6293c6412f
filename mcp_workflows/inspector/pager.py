"""Long text. It is wrapped in a thread, and only the lines in sight are drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.inspector.styles import BLUE, FAINT, GREEN, RED, TEXT

_INDENT = "  "
_PATCH_COLOURS = {"+": GREEN, "-": RED, "@": FAINT}
_MEASURER = Console(color_system=None)

# Its text and its style.
Line = tuple[str, str]


@dataclass(frozen=True)
class Block:
    heading: str
    text: str
    colour: str = BLUE
    text_colour: str = TEXT
    # Lines beyond this many are left out.
    most: int | None = None
    # Whether a blank line comes before it.
    apart: bool = True
    # The lines of a patch are coloured by their first character.
    is_patch: bool = False


class Typesetter:
    """Remembers its last page, so that a growing transcript costs only its new blocks."""

    def __init__(self) -> None:
        self._known: dict[tuple[Block, int], list[Line]] = {}

    def lines(self, blocks: Sequence[Block], width: int) -> list[Line]:
        keys = [(block, width) for block in blocks]
        self._known = {key: self._known.get(key) or _block_lines(*key) for key in keys}
        lines = [line for key in keys for line in self._known[key]]
        return lines[1:] if blocks and blocks[0].apart else lines


def _block_lines(block: Block, width: int) -> list[Line]:
    lines = [("", TEXT)] if block.apart else []
    lines.append((one_line(block.heading, width), f"bold {block.colour}"))
    width = max(width - len(_INDENT), 10)
    if block.is_patch:
        return lines + [
            (_INDENT + part, _PATCH_COLOURS.get(line[:1], TEXT))
            for line in block.text.split("\n")
            for part in _wrapped(line, width)
        ]
    text = block.text if block.most is None else block.text[: (block.most + 1) * width]
    body = list(_wrapped(text, width))
    shown = body[: block.most]
    lines += [(_INDENT + line, block.text_colour) for line in shown]
    if len(shown) < len(body) or len(text) < len(block.text):
        lines.append((f"{_INDENT}… c shows all {len(block.text):,} characters", f"italic {FAINT}"))
    return lines


def _wrapped(text: str, width: int) -> Iterator[str]:
    for line in printable(text).expandtabs(4).splitlines():
        if cell_len(line) <= width:
            yield line
        else:
            yield from (part.plain for part in Text(line).wrap(_MEASURER, width))


class Pager(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("space", "page_down"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
        Binding("left,h", "screen.back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Line] = []

    def show(self, lines: list[Line], *, follow: bool) -> None:
        """With `follow`, it opens at the end, and a reader who is at the end stays there."""
        at_end = self.is_vertical_scroll_end
        self._lines = lines
        self.virtual_size = Size(0, len(lines))
        if follow and at_end:
            self.scroll_to(y=self.max_scroll_y, animate=False, force=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        text, style = self._lines[index] if index < len(self._lines) else ("", TEXT)
        line = Strip([Segment(text, self.rich_style + Style.parse(style))])
        return line.adjust_cell_length(self.size.width, self.rich_style)
