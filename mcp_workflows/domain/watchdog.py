"""Ends an attempt whose model has gone silent."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

import anyio

from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import FIRST_EVENT_SECONDS, STALL_SECONDS

TICK_SECONDS = 0.05


class Watchdog:
    """Counts one call's silence in the ticks that its owner gives it, every `TICK_SECONDS`.

    It has no timer and reads no clock, so a suspended or overloaded process takes no reply for a stall.
    """

    def __init__(self, fixed_seconds: float | None, default_seconds: float | None = None) -> None:
        """A backend can replace the default, but not what the script fixed."""
        stall_seconds = fixed_seconds or default_seconds
        # Whether another attempt may follow a stall.
        self.retry = True
        self._fixed = fixed_seconds is not None
        self._first_event = self._allowed = stall_seconds or FIRST_EVENT_SECONDS
        self._between_events = stall_seconds or STALL_SECONDS
        self._silent = 0.0
        self._busy = 0
        self._attempt: anyio.CancelScope | None = None

    def allow_silence(self, first_event: float, between_events: float, *, retry: bool = True) -> None:
        self.retry = retry
        if not self._fixed:
            self._first_event, self._between_events = first_event, between_events
            self._silent, self._allowed = 0, first_event

    def alive(self) -> None:
        self._silent, self._allowed = 0, self._between_events

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._silent = 0

    def tick(self) -> None:
        if self._attempt and not self._busy:
            if self._silent >= self._allowed:
                self._attempt.cancel()
            self._silent += TICK_SECONDS

    async def watch(self, attempt: Awaitable[Reply]) -> Reply:
        self._silent, self._allowed = 0, self._first_event
        try:
            with anyio.CancelScope() as self._attempt:
                return await attempt
        finally:
            self._attempt = None
        setting = "stallMs" if self._fixed else "stallMs, or stall_seconds in the config"
        raise CallFailure(
            Cause.STALLED, f"The model was silent for {self._allowed:g} s. Allow more with {setting}."
        )
