"""What both languages' parsers tell about a script, in the same terms.

An offset counts characters from the start of the source. Lines and columns count from 1.
"""

from dataclasses import dataclass
from typing import Any

from sandbox_worker.functions import FUNCTIONS, NESTING

META_KEYS = frozenset(
    {"name", "description", "whenToUse", "when_to_use", "phases", "args", "access", "web", "dialect"}
)
ASYNC_GLOBALS = (*FUNCTIONS, NESTING, "pipeline", "parallel", "vote")
GLOBALS = (*ASYNC_GLOBALS, "phase", "log", "args", "budget", "usage")
# Deeper than any schema that the limits allow, and far from the interpreter's own limit.
MAX_LITERAL_DEPTH = 64


class SyntaxFault(Exception):
    """Something wrong at one position in the source."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset


@dataclass(frozen=True)
class MetaLiteral:
    """A script's `meta` as it was written."""

    value: dict[str, Any]
    # The offset of the opening brace.
    start: int
    # Where each key's value starts and ends.
    spans: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class OptionUse:
    """An option written out in a call."""

    key: str
    # None unless it is a literal.
    value: Any
    offset: int


def not_a_literal(what: str, offset: int) -> SyntaxFault:
    return SyntaxFault(
        f"meta must be a pure literal, as it is read without running the script, but it holds {what}. "
        "Write the value out.",
        offset,
    )


def position(source: str, offset: int) -> tuple[int, int]:
    """The line and column of an offset."""
    return source.count("\n", 0, offset) + 1, offset - source.rfind("\n", 0, offset)
