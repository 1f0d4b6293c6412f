"""A script's error as its author needs it: the message, the line with a caret, and a likely fix."""

import unicodedata

from mcp_workflows.domain.script import Script
from mcp_workflows.domain.text import printable
from mcp_workflows.scripts.hints import hint
from mcp_workflows.scripts.syntax import SyntaxFault, position

_SHOWN_BEFORE = 60
_SHOWN_IN_ALL = 110
_TAB = "    "


def explain(script: Script, message: str, line: int | None, column: int | None) -> str:
    """`line` and `column` count from 1. Nothing in the result can steer a terminal."""
    shown = [printable(message)]
    lines = script.source.rstrip().split("\n")
    if line is not None and line > len(lines):
        # An unclosed bracket is noticed only after the last line.
        line, column = len(lines), len(lines[-1]) + 1
    if line is not None and line >= 1:
        shown.append(f"  at line {line}" + (f" of {printable(script.path.name)}:" if script.path else ":"))
        shown += [f"    {row}".rstrip() for row in _excerpt(lines[line - 1], column)]
    if advice := hint(script, message, line, column):
        shown.append(f"Hint: {advice}")
    return "\n".join(shown)


def explain_fault(script: Script, fault: SyntaxFault) -> str:
    return explain(script, fault.message, *position(script.source, fault.offset))


def _excerpt(text: str, column: int | None) -> tuple[str, str]:
    """The part of a line around the column, and a row with a caret under that column."""
    indent = len(text) - len(text.lstrip())
    at = min(max((column or 1) - 1, indent), len(text))
    start = indent if len(text) - indent <= _SHOWN_IN_ALL else max(indent, at - _SHOWN_BEFORE)
    end = start + _SHOWN_IN_ALL
    before = ("…" if start > indent else "") + _visible(text[start:at])
    after = _visible(text[at:end]) + ("…" if end < len(text) else "")
    return before + after, " " * sum(map(_width, before)) + "^"


def _visible(text: str) -> str:
    return printable(text).replace("\t", _TAB)


def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
