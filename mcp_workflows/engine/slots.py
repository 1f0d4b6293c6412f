"""How many calls run at once."""

from collections import deque

import anyio


class Slots:
    """Counts the calls that run. One that gave its slot up gets the next, also while the run is paused."""

    def __init__(self, size: int) -> None:
        self.size = self.limit = size
        self.taken = 0
        self._returning: deque[anyio.Event] = deque()
        self._change: anyio.Event | None = None

    def take(self) -> bool:
        free = self.taken < self.limit
        self.taken += free
        return free

    async def take_again(self) -> None:
        if self.take():
            return
        self._returning.append(turn := anyio.Event())
        try:
            await turn.wait()
        except BaseException:
            self.release() if turn.is_set() else self._returning.remove(turn)
            raise

    def release(self) -> None:
        self.taken -= 1
        self.wake()

    def resize(self, limit: int) -> None:
        self.limit = max(1, min(limit, self.size))
        self.wake()

    async def changed(self) -> None:
        """Returns at the next `wake`."""
        self._change = self._change or anyio.Event()
        await self._change.wait()

    def wake(self) -> None:
        while self._returning and self.take():
            self._returning.popleft().set()
        if self._change:
            self._change.set()
            self._change = None
