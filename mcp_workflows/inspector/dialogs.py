"""Small questions put to the user. Escape leaves each with None."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from mcp_workflows.domain.text import head_and_tail, one_line, printable
from mcp_workflows.inspector.banners import key_hints
from mcp_workflows.inspector.base_screen import BaseScreen, Result

_MESSAGE_BYTES = 20_000


class Dialog(BaseScreen[Result], ModalScreen[Result | None]):
    AUTO_FOCUS = "Input, OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave"),
        Binding("pagedown", "page(1)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
    ]

    def __init__(self, title: str, message: str, keys: dict[str, str], *fields: Widget) -> None:
        super().__init__()
        text = Text(printable(head_and_tail(message, _MESSAGE_BYTES)))
        self._message = VerticalScroll(Static(text), can_focus=False)
        self._keys = keys
        self._hints = Static(key_hints(keys), classes="hints")
        self._parts = (self._message, *fields, self._hints)
        self._heading = Text(title)

    def compose(self) -> ComposeResult:
        box = Vertical(*self._parts)
        box.border_title = self._heading
        yield box

    def on_mount(self) -> None:
        self.watch(self._message, "show_vertical_scrollbar", self._hint_at_paging)

    def _hint_at_paging(self, overflows: bool) -> None:
        self._hints.update(key_hints({**self._keys, "page down": "read on"} if overflows else self._keys))

    def action_page(self, pages: int) -> None:
        self._message.scroll_relative(y=pages * self._message.size.height, animate=False)


class Confirmation(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "leave(True)"), Binding("n", "leave")]

    def __init__(self, title: str, message: str) -> None:
        super().__init__(title, message, {"y": "yes", "n": "no"})


class TextDialog(Dialog[str]):
    def __init__(self, title: str, message: str, default: str) -> None:
        field = Input(printable(default).replace("\n", " "), compact=True)
        super().__init__(title, message, {"enter": "accept", "esc": "cancel"}, field)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_leave(event.value)


class _Choices(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("j", "cursor_down"), Binding("k", "cursor_up")]


class ChoiceDialog(Dialog[str]):
    def __init__(self, title: str, message: str, choices: tuple[str, ...], default: str | None) -> None:
        options = _Choices(*(Text(one_line(choice, 500)) for choice in choices), compact=True)
        options.highlighted = choices.index(default) if default in choices else 0
        super().__init__(title, message, {"↑↓": "choose", "enter": "accept", "esc": "cancel"}, options)
        self._choices = choices

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_leave(self._choices[event.option_index])
