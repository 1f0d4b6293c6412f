"""Answers of git that are kept, because a process for each question costs more than most changes do."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from anyio import Lock

from mcp_workflows.workspace.access.git_config import config_state

Answer = TypeVar("Answer")


class Answers(Generic[Answer]):
    """The latest answers, each under a key that holds all that it depends on. An error is not kept."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: OrderedDict[Hashable, Answer] = OrderedDict()
        self._asking: WeakValueDictionary[Hashable, Lock] = WeakValueDictionary()

    async def get(self, key: Hashable | None, ask: Callable[[], Awaitable[Answer]]) -> Answer:
        """Callers who want the same answer at once share one question. With no key, it is asked afresh."""
        if key is None:
            return await ask()
        async with self._asking.setdefault(key, Lock(fast_acquire=True)):
            answer = self._kept[key] if key in self._kept else await ask()
            self.keep(key, answer)
        return answer

    def known(self, key: Hashable) -> Answer | None:
        return self._kept.get(key)

    def keep(self, key: Hashable, answer: Answer) -> None:
        self._kept[key] = answer
        self._kept.move_to_end(key)
        if len(self._kept) > self._most:
            self._kept.popitem(last=False)


class LatestLook(Generic[Answer]):
    """For what may change at any time. A look is good for all who began to wait before it began."""

    def __init__(self) -> None:
        self._latest: tuple[Hashable, float, Answer] | None = None
        self._looking: WeakValueDictionary[Hashable, Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, since: float, look: Callable[[], Awaitable[Answer]]) -> Answer:
        async with self._looking.setdefault(key, Lock()):
            if not (self._latest and self._latest[0] == key and self._latest[1] > since):
                self._latest = key, time.perf_counter(), await look()
            return self._latest[2]


def config_key(directory: Path | None, *question: Hashable) -> Hashable | None:
    """The key of an answer that depends on nothing but git's config in that folder."""
    state = config_state(directory)
    return state and (state, question)
