"""How many calls run at once. A call that waits is an entry in a queue, not a task."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

# Offered a slot, it tells whether it took it.
Taker = Callable[[], bool]


class Slots:
    def __init__(self, size: int) -> None:
        self.size = self.limit = size
        self.taken = 0
        self._paused = self._closed = self._offering = False
        self._waiting: deque[Taker] = deque()
        self._returning: deque[Taker] = deque()

    def request(self, taker: Taker, *, returning: bool = False) -> None:
        """A call that has already started goes first, and also while the run is paused."""
        (self._returning if returning else self._waiting).append(taker)
        self._offer()

    def release(self) -> None:
        self.taken -= 1
        self._offer()

    def resize(self, limit: int) -> None:
        self.limit = max(1, min(limit, self.size))
        self._offer()

    def pause(self, *, paused: bool) -> None:
        self._paused = paused
        self._offer()

    def close(self) -> None:
        self._closed = True

    def _offer(self) -> None:
        # A taker may finish its call on the spot, which can queue others.
        if self._offering:
            return
        self._offering = True
        try:
            while self.taken < self.limit and not self._closed:
                queue = self._returning or (None if self._paused else self._waiting)
                if not queue:
                    return
                self.taken += queue.popleft()()
        finally:
            self._offering = False


class Slot:
    """One call's place, which it gives up for a while when the limit narrows."""

    def __init__(self, slots: Slots) -> None:
        self.requeued_seconds = 0.0
        self._slots = slots
        self._held = True

    @property
    def fits(self) -> bool:
        return self._held and self._slots.taken <= self._slots.limit

    async def requeue(self) -> None:
        regained = asyncio.get_running_loop().create_future()

        def take() -> bool:
            if regained.cancelled():
                return False
            self._held = True
            regained.set_result(None)
            return True

        self.release()
        self._slots.request(take, returning=True)
        began = time.monotonic()
        await regained
        self.requeued_seconds += time.monotonic() - began

    def release(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()
