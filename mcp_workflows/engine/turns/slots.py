"""How many calls run at once."""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Slots:
    """Knows which calls run. A call that gave up its slot gets the next free one, also in a pause."""

    def __init__(self, size: int) -> None:
        self.size = self.limit = size
        self._holders: set[Seat] = set()
        self._returning: deque[tuple[Seat, anyio.Event]] = deque()
        self._change: anyio.Event | None = None

    @property
    def taken(self) -> int:
        return len(self._holders)

    def holds(self, seat: "Seat") -> bool:
        return seat in self._holders

    def take(self, seat: "Seat") -> bool:
        if len(self._holders) < self.limit:
            self._holders.add(seat)
        return seat in self._holders

    async def take_again(self, seat: "Seat") -> None:
        if self.take(seat):
            return
        self._returning.append(waiter := (seat, anyio.Event()))
        try:
            await waiter[1].wait()
        finally:
            if not waiter[1].is_set():
                self._returning.remove(waiter)

    def release(self, seat: "Seat") -> None:
        if seat in self._holders:
            self._holders.remove(seat)
            self.wake()

    def resize(self, limit: int) -> None:
        self.limit = max(1, min(limit, self.size))
        self.wake()

    async def changed(self) -> None:
        """Returns at the next `wake`."""
        self._change = self._change or anyio.Event()
        await self._change.wait()

    def wake(self) -> None:
        while self._returning and self.take(self._returning[0][0]):
            self._returning.popleft()[1].set()
        if self._change:
            self._change.set()
            self._change = None


class Seat:
    """One call's claim to a slot."""

    __slots__ = ("_slots", "waited_seconds")

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        # How long the call has waited to get a slot back.
        self.waited_seconds = 0.0

    @property
    def is_held(self) -> bool:
        return self._slots.holds(self)

    def give_up(self) -> None:
        self._slots.release(self)

    async def take_again(self) -> None:
        began = time.monotonic()
        await self._slots.take_again(self)
        self.waited_seconds += time.monotonic() - began

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Gives up the slot during a wait on other calls, which may need it."""
        was_held = self.is_held
        self.give_up()
        yield
        if was_held:
            await self.take_again()
