"""One backoff for all of a run's calls: throttling holds every request and halves the slots."""

import math
import random
import time

from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.slots import Slots

_FIRST_SECONDS = 1.0
_LONGEST_SECONDS = 60.0
# Keeps `Retry-After: 0` from becoming a busy loop.
_SHORTEST_SECONDS = 0.05


class Backoff:
    """Tells how long every request of the run must wait, and narrows and widens its slots."""

    def __init__(self, slots: Slots, recorder: Recorder, timeout_seconds: float) -> None:
        self._slots = slots
        self._recorder = recorder
        self._timeout = timeout_seconds
        self._until = self._narrowed_at = 0.0
        self._step = _FIRST_SECONDS
        self._successes = 0

    def seconds_left(self) -> float:
        return self._until and self._until - time.monotonic()

    def throttled(self, failure: CallFailure, sent_at: float, lasted: float) -> None:
        """Raises `CallFailure` if the call has been held up for too long."""
        if lasted + (failure.retry_after or 0) > self._timeout:
            why = f"This outlasts throttle_timeout_seconds, {self._timeout:g} s. Resume later."
            raise CallFailure(failure.cause, f"{failure.message} ({why})")
        now = time.monotonic()
        # Requests that were already in flight tell of the same trouble, not of more.
        news = sent_at >= self._narrowed_at
        if failure.retry_after is not None:
            self._until = max(self._until, now + max(failure.retry_after, _SHORTEST_SECONDS))
        elif news:
            self._until = max(self._until, now + self._step * random.uniform(0.75, 1.25))
            self._step = min(self._step * 2, _LONGEST_SECONDS)
        if news:
            self._narrowed_at, self._successes = now, 0
            self._slots.resize(min(self._slots.limit, self._slots.taken) // 2)
            self._recorder.notice(
                f"Backing off for {self._until - now:.0f} s, then {self._slots.limit} at a time: "
                f"{one_line(failure.message, 200)}"
            )

    def succeeded(self, sent_at: float) -> None:
        slots = self._slots
        if sent_at < self._narrowed_at or not self._narrowed_at:
            return
        self._step = _FIRST_SECONDS
        self._recorder.notice("")
        self._successes += 1
        # About a quarter wider for each round of requests.
        if self._successes >= min(slots.limit, 4):
            self._successes = 0
            slots.resize(slots.limit + 1)

    def close(self) -> None:
        """No further request is sent."""
        self._until = math.inf
