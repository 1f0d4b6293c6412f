"""How concurrent work is owned: every task is in a task group, and stopping is cancelling a scope.

A cancelled scope cancels each later `await` in it too. Clean-up that waits must go through `to_the_end`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

Result = TypeVar("Result")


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


async def to_the_end(work: Awaitable[Result]) -> Result:
    """Awaits work that must not be left half done. A cancellation takes effect only afterwards."""
    # Temporal and the providers' SDKs cancel with asyncio's own means, which a shield does not stop.
    task = asyncio.ensure_future(work)
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation is None:
        return task.result()
    raise cancellation from (None if task.cancelled() else task.exception())
