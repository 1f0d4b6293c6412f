"""Ends an attempt whose model has gone silent."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import FIRST_EVENT_SECONDS, STALL_SECONDS


class Watchdog:
    def __init__(self, stall_seconds: float | None) -> None:
        self._first_event = stall_seconds or FIRST_EVENT_SECONDS
        self._stall = stall_seconds or STALL_SECONDS
        self._fixed = stall_seconds is not None
        self._loop = asyncio.get_running_loop()
        self._allowed = self._first_event
        self._last_life = 0.0
        self._busy = 0
        self._timeout: asyncio.Timeout | None = None
        self._timer: asyncio.TimerHandle

    def allow_silence(self, first_event: float, between_events: float) -> None:
        if not self._fixed:
            self._first_event, self._stall, self._allowed = first_event, between_events, first_event
            self._last_life = self._loop.time()
            if self._timeout:
                self._timer.cancel()
                self._check(self._timeout)

    def alive(self) -> None:
        self._last_life, self._allowed = self._loop.time(), self._stall

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._last_life = self._loop.time()

    async def watch(self, attempt: Awaitable[Reply]) -> Reply:
        self._last_life, self._allowed = self._loop.time(), self._first_event
        try:
            async with asyncio.timeout(None) as timeout:
                self._timeout = timeout
                self._check(timeout)
                try:
                    return await attempt
                finally:
                    self._timeout = None
                    self._timer.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise
            raise CallFailure(
                Cause.STALLED, f"The model was silent for {self._allowed:g} s. Allow more with stallMs."
            ) from None

    def _check(self, timeout: asyncio.Timeout) -> None:
        # The timer is moved only when it fires, so that a sign of life costs next to nothing.
        now = self._loop.time()
        deadline = (now if self._busy else self._last_life) + self._allowed
        if now < deadline:
            self._timer = self._loop.call_at(deadline, self._check, timeout)
        else:
            timeout.reschedule(now)
