"""What a program does, told to the run: its model turns, and when silence is no stall."""

import asyncio
import json
from contextlib import ExitStack
from typing import Any

from mcp_workflows.domain.backend import Entry, Link

_STARTUP = "start-up"
_STARTUP_SECONDS = 120


class Progress:
    def __init__(self, link: Link, tool_seconds: float) -> None:
        self._link = link
        self._tool_seconds = tool_seconds
        self._holds: dict[str, ExitStack] = {}
        self._asking = asyncio.Lock()
        # Both are about the next model request.
        self.wants_leave = self.has_leave = False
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
        """Waits for leave to send the next model request, once however many tool calls lead up to it."""
        self.wants_leave = True
        async with self._asking:
            if not self.has_leave:
                await self._link.turn()
                self.has_leave = True

    def leave_used(self) -> None:
        """The request that had leave was sent."""
        self.wants_leave = self.has_leave = False
