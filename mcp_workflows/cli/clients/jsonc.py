"""JSON with comments and trailing commas, edited in place: what is not changed keeps its exact text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

_BLANK = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:[ \t]*(?://[^\r\n]*|/\*.*?\*/))*+(?:[ \t]*(?=[\r\n]))?", re.DOTALL)
_NEWLINE = re.compile(r"\r\n?|\n")
_INDENTED_KEY = re.compile(r'[\r\n]([ \t]+)"')
_MARGIN = re.compile(r"[ \t]*")
_DECODER = json.JSONDecoder()

Edit = tuple[int, int, str]


@dataclass
class _Node:
    value: Any
    start: int
    end: int
    # Of a key that appears twice, the last counts, as it does for the clients.
    members: dict[str, "_Node"] = field(default_factory=dict)
    last: "_Node | None" = None
    # Where this node's key starts, and where the comma after it ends.
    key_start: int = 0
    comma_end: int | None = None


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError, naming the line. A file of nothing but comments is an empty object."""
    root = _read_root(text)
    return root.value if root else {}


def merge(text: str, changes: dict[str, Any]) -> str:
    """`text` with `changes` set. Objects are merged key by key, and other values replaced."""
    found = _NEWLINE.search(text)
    newline = found[0] if found else "\n"
    indented = _INDENTED_KEY.search(text)
    layout = _Layout(text, newline, indented[1] if indented else "  ")
    root = _read_root(text)
    if root is None:
        gap = newline if text and not text.endswith(("\n", "\r")) else ""
        return text + gap + layout.render(changes, "") + newline
    for start, end, new in sorted(layout.edits(root, changes), reverse=True):
        text = text[:start] + new + text[end:]
    return text


@dataclass(frozen=True)
class _Layout:
    text: str
    newline: str
    step: str

    def edits(self, node: _Node, changes: dict[str, Any]) -> Iterator[Edit]:
        for key, value in changes.items():
            old = node.members.get(key)
            if old and isinstance(old.value, dict) and isinstance(value, dict):
                yield from self.edits(old, value)
            elif old and old.value != value:
                yield old.start, old.end, self.render(value, self._margin(old.key_start))
        if added := {key: value for key, value in changes.items() if key not in node.members}:
            yield self._append(node, added)

    def render(self, value: Any, margin: str) -> str:
        if not (isinstance(value, dict) and value):
            return json.dumps(value, ensure_ascii=False)
        return "{" + self._lines(value, margin + self.step) + self.newline + margin + "}"

    def _lines(self, members: dict[str, Any], margin: str) -> str:
        return ",".join(
            f"{self.newline}{margin}{self.render(key, margin)}: {self.render(value, margin)}"
            for key, value in members.items()
        )

    def _append(self, node: _Node, members: dict[str, Any]) -> Edit:
        last, outer = node.last, self._margin(node.start)
        own_line = last and _NEWLINE.search(self.text, node.start, last.key_start)
        lines = self._lines(members, self._margin(last.key_start) if last and own_line else outer + self.step)
        start = (last.comma_end or last.end) if last else node.start + 1
        # A comment at the end of the line stays with the member that it describes.
        end = _past(_REST_OF_LINE, self.text, start)
        before = "," if last and not last.comma_end else ""
        after = "," if last and last.comma_end else ""
        if not _NEWLINE.search(self.text, end, node.end):
            after += self.newline + outer
        return start, end, before + self.text[start:end] + lines + after

    def _margin(self, position: int) -> str:
        start = max(self.text.rfind(end, 0, position) for end in "\r\n") + 1
        return self.text[start : _past(_MARGIN, self.text, start)]


def _read_root(text: str) -> _Node | None:
    start = _past(_BLANK, text, 0)
    if start == len(text):
        return None
    if text[start] != "{":
        _fail("Expecting '{'", text, start)
    root = _read(text, start)
    if (end := _past(_BLANK, text, root.end)) != len(text):
        _fail("Unexpected text after the last '}'", text, end)
    return root


def _read(text: str, start: int) -> _Node:
    if not text.startswith(("{", "["), start):
        value, end = _DECODER.raw_decode(text, start)
        return _Node(value, start, end)
    is_object = text[start] == "{"
    closer = "}" if is_object else "]"
    node = _Node({} if is_object else [], start, start)
    position = _past(_BLANK, text, start + 1)
    while not text.startswith(closer, position):
        if node.last and not node.last.comma_end:
            _fail(f"Expecting ',' or '{closer}'", text, position)
        if is_object:
            key, child = _read_member(text, position)
            node.members[key], node.value[key] = child, child.value
        else:
            child = _read(text, position)
            node.value.append(child.value)
        node.last = child
        position = _past(_BLANK, text, child.end)
        if text.startswith(",", position):
            child.comma_end = position + 1
            position = _past(_BLANK, text, position + 1)
    node.end = position + 1
    return node


def _read_member(text: str, start: int) -> tuple[str, _Node]:
    if not text.startswith('"', start):
        _fail("Expecting a name in double quotes", text, start)
    key, end = _DECODER.raw_decode(text, start)
    colon = _past(_BLANK, text, end)
    if not text.startswith(":", colon):
        _fail("Expecting ':'", text, colon)
    child = _read(text, _past(_BLANK, text, colon + 1))
    child.key_start = start
    return key, child


def _past(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _fail(message: str, text: str, position: int) -> NoReturn:
    raise json.JSONDecodeError(message, text, position)
