"""What a program does, told to the run: its model turns, and when silence is no stall."""

import asyncio
import json
from contextlib import ExitStack
from typing import Any

import anyio

from mcp_workflows.domain.backend import Entry, Link

_STARTUP = "start-up"
_STARTUP_SECONDS = 120


class Progress:
    """Asks the run before each model request, and holds the watchdog while the program's tools run."""

    def __init__(self, link: Link, tool_seconds: float) -> None:
        self._link = link
        self._tool_seconds = tool_seconds
        self._holds: dict[str, ExitStack] = {}
        self._asking = anyio.Lock(fast_acquire=True)
        # Both are about the next model request.
        self.wants_permission = self.has_permission = False
        self.hold(_STARTUP, _STARTUP_SECONDS)

    def started(self) -> None:
        self.release(_STARTUP)

    def hold(self, key: str, seconds: float | None = None) -> None:
        """Holds the watchdog, but not for ever: the program may have no deadline of its own."""
        self.release(key)
        hold = self._holds[key] = ExitStack()
        hold.enter_context(self._link.busy())
        timer = asyncio.get_running_loop().call_later(seconds or self._tool_seconds, self.release, key)
        hold.callback(timer.cancel)

    def release(self, key: str) -> None:
        if hold := self._holds.pop(key, None):
            hold.close()

    def release_all(self) -> None:
        for key in list(self._holds):
            self.release(key)

    def tool_called(self, key: str, tool: str, arguments: Any) -> None:
        self._link.record(Entry("tool_call", json.dumps(arguments, ensure_ascii=False), tool))
        self.hold(key)

    def tool_answered(self, key: str, tool: str, text: str) -> None:
        self._link.record(Entry("tool_result", text, tool))
        self.release(key)

    async def next_turn(self) -> None:
        """Waits for permission to send the next model request, once however many tool calls lead up to it."""
        self.wants_permission = True
        async with self._asking:
            if not self.has_permission:
                await self._link.turn()
                self.has_permission = True

    def request_sent(self) -> None:
        """The permission is used up."""
        self.wants_permission = self.has_permission = False
