"""A link for commands that belong to no call, such as the gate of the `merge` command."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import cast

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.backend import Entry, Link, ToolEffect


class _QuietLink:
    """Offers only what a command needs of a link. No model is ever asked through it."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn

    def warn(self, text: str) -> None:
        self._warn(text)

    def doubt(self, text: str) -> None:
        self._warn(text)

    def busy(self) -> AbstractContextManager[None]:
        return nullcontext()

    async def before_tool(self, effect: ToolEffect) -> None:
        """There is no journal to wait for."""

    def record(self, entry: Entry) -> None:
        """There is no transcript."""

    def denied(self, denial: Denial) -> None:
        """A verdict names what was denied."""


def quiet_link(warn: Callable[[str], None]) -> Link:
    """A link that passes warnings on, and keeps nothing else."""
    return cast(Link, _QuietLink(warn))
