"""Keeps one worker warm, so that a launch does not wait for a process. No worker serves two runs."""

import asyncio

from mcp_workflows.sandbox.worker import Worker, WorkerFailure


class WorkerPool:
    def __init__(self) -> None:
        self._spare: asyncio.Task[Worker | None] | None = None

    def warm(self, memory_mb: int) -> None:
        """Starts a spare in the background, unless there is one."""
        self._spare = self._spare or asyncio.create_task(_spawn_spare(memory_mb))

    async def take(self, memory_mb: int, compute_seconds: float) -> Worker:
        """The spare if it fits, else a new worker. The caller closes it."""
        spare, self._spare = self._spare, None
        try:
            worker = await spare if spare else None
        except asyncio.CancelledError:
            await _discard(spare)
            raise
        if worker is None or worker.memory_mb != memory_mb or not worker.alive:
            await _discard(spare)
            worker = await Worker.spawn(memory_mb)
        worker.compute_seconds = compute_seconds
        return worker

    async def close(self) -> None:
        spare, self._spare = self._spare, None
        await _discard(spare)


async def _spawn_spare(memory_mb: int) -> Worker | None:
    try:
        return await Worker.spawn(memory_mb)
    except WorkerFailure:
        # `take` tries again, and has someone to tell.
        return None


async def _discard(spare: asyncio.Task[Worker | None] | None) -> None:
    if spare is None:
        return
    spare.cancel()
    await asyncio.wait([spare])
    if not spare.cancelled() and (worker := spare.result()):
        await worker.close()
