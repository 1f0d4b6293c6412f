"""Keeps one sandbox warm, so that a launch does not wait for a process. No sandbox serves two runs."""

import asyncio

from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure


class SandboxPool:
    def __init__(self) -> None:
        self._spare: asyncio.Task[Sandbox | None] | None = None

    def warm(self, memory_mb: int) -> None:
        """Starts a spare in the background, unless there is one."""
        self._spare = self._spare or asyncio.create_task(_spawn_spare(memory_mb))

    async def take(self, memory_mb: int, compute_seconds: float) -> Sandbox:
        """The spare if it fits, else a new sandbox. The caller closes it."""
        spare, self._spare = self._spare, None
        try:
            sandbox = await spare if spare else None
        except asyncio.CancelledError:
            await _discard(spare)
            raise
        if sandbox is None or sandbox.memory_mb != memory_mb or not sandbox.alive:
            await _discard(spare)
            sandbox = await Sandbox.spawn(memory_mb)
        sandbox.compute_seconds = compute_seconds
        return sandbox

    async def close(self) -> None:
        spare, self._spare = self._spare, None
        await _discard(spare)


async def _spawn_spare(memory_mb: int) -> Sandbox | None:
    try:
        return await Sandbox.spawn(memory_mb)
    except SandboxFailure:
        # `take` tries again, and has someone to tell.
        return None


async def _discard(spare: asyncio.Task[Sandbox | None] | None) -> None:
    if spare is None:
        return
    spare.cancel()
    await asyncio.wait([spare])
    if not spare.cancelled() and (sandbox := spare.result()):
        await sandbox.close()
