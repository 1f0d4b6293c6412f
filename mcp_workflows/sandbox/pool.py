"""Keeps one sandbox warm, so that a launch does not wait for a process."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure


class SandboxPool:
    """Holds at most one spare sandbox. No sandbox serves two runs."""

    def __init__(self) -> None:
        self._spare: Sandbox | None = None
        self._spare_for: tuple[int, bool] | None = None
        self._starting: anyio.Event | None = None

    def warm(self, config: Config, tasks: TaskGroup) -> None:
        """Starts a spare in `tasks`, unless there is one."""
        if not (self._spare or self._starting):
            self._starting = anyio.Event()
            tasks.start_soon(self._start_spare, config, self._starting)

    async def take(self, config: Config) -> Sandbox:
        """The spare if it fits, else a new sandbox. The caller closes it."""
        sandbox = await self._take_spare()
        if sandbox is None or self._spare_for != _needs(config) or not sandbox.alive:
            if sandbox:
                await sandbox.close()
            sandbox = await _spawn(config)
        sandbox.compute_seconds = config.script_compute_seconds
        return sandbox

    async def close(self) -> None:
        if sandbox := await to_the_end(self._take_spare()):
            await sandbox.close()

    async def _start_spare(self, config: Config, started: anyio.Event) -> None:
        try:
            # `take` tries again, and has someone to tell.
            with suppress(SandboxFailure):
                self._spare, self._spare_for = await _spawn(config), _needs(config)
        finally:
            self._starting = None
            started.set()

    async def _take_spare(self) -> Sandbox | None:
        if self._starting:
            await self._starting.wait()
        spare, self._spare = self._spare, None
        return spare


def _needs(config: Config) -> tuple[int, bool]:
    return config.script_memory_mb, config.allow_unconfined_scripts


async def _spawn(config: Config) -> Sandbox:
    return await Sandbox.spawn(config.script_memory_mb, allow_unconfined=config.allow_unconfined_scripts)
