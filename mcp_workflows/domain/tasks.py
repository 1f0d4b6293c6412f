"""How concurrent work is owned: every task is in a task group, and stopping is cancelling a scope.

A cancelled scope cancels each later `await` in it too. Clean-up that waits must go through `to_the_end`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

Result = TypeVar("Result")

_TURNS_PER_BREAK = 12
_ABANDONED: ContextVar[asyncio.Future[None] | None] = ContextVar("abandoned", default=None)


async def give_way() -> None:
    """For a break in long work. A client's request needs some twenty turns of the loop, so one is too few."""
    for _ in range(_TURNS_PER_BREAK):
        await checkpoint()


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises its first error as it is, so that callers can catch it by its class."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        first = group.exceptions[0]
        raise first from first.__cause__


async def first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    """Returns when one of them has, and cancels the others."""

    async def run(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        tasks.cancel_scope.cancel()

    async with task_group() as tasks:
        for wait in waits:
            tasks.start_soon(run, wait)


async def all_of(*works: Callable[[], Awaitable[Result]]) -> list[Result]:
    """Their results, in order. An error in one cancels the others."""
    results: dict[int, Result] = {}

    async def run(index: int) -> None:
        results[index] = await works[index]()

    async with task_group() as tasks:
        for index in range(len(works)):
            tasks.start_soon(run, index)
    return [results[index] for index in range(len(works))]


class CleanUp:
    """Bounds `to_the_end` for all the tasks that start inside its `with`."""

    def __enter__(self) -> Self:
        self._abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._token = _ABANDONED.set(self._abandoned)
        return self

    def __exit__(self, *_: object) -> None:
        _ABANDONED.reset(self._token)

    def abandon(self) -> None:
        """Cancelled tasks stop waiting for their clean-up, which goes on for as long as the process does."""
        self._abandoned.set_result(None)


async def to_the_end(work: Awaitable[Result]) -> Result:
    """Awaits work that must not be left half done. A cancellation takes effect only afterwards."""
    # A task of its own: Temporal and some SDKs cancel by asyncio's means, which a shield does not stop.
    task = asyncio.ensure_future(work)
    abandoned, cancellation = _ABANDONED.get(), None
    while not task.done():
        if abandoned and abandoned.done():
            await checkpoint_if_cancelled()
            abandoned = None
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.wait([task, abandoned or task], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation is None:
        return task.result()
    raise cancellation from (None if task.cancelled() else task.exception())
