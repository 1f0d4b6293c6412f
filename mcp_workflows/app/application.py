"""One process's runs: it launches them, finds any run, and leaves its own resumable when it exits."""

import time
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio

from mcp_workflows.app.run_log import log_level, run_log
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import SamplingChannel
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Launch
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.tasks import all_of, to_the_end
from mcp_workflows.sandbox.pool import SandboxPool
from mcp_workflows.scripts.checks import Finding, check_script
from mcp_workflows.scripts.saved import Library, library_for
from mcp_workflows.store.runs import RunStore, StoredRun
from mcp_workflows.workspace.commands.open_files import raise_open_files_limit

if TYPE_CHECKING:
    from mcp_workflows.engine.run import Run

_REMEMBERED_RUNS = 4
# A run is busiest as it starts, so the next sandbox is started this much later, or when the run ends.
_REWARM_SECONDS = 0.5


class App:
    """Launching needs `async with`. On leaving it, the live runs are interrupted and can be resumed."""

    def __init__(self, home: Home | None = None, *, keep_warm: bool = False) -> None:
        """With `keep_warm`, a sandbox always stands ready for the next launch."""
        self.home = home or Home.locate()
        self.store = RunStore(self.home.runs)
        self._keep_warm = keep_warm
        self._pool = SandboxPool()
        self._owned: dict[str, Run] = {}
        # Reading a run again costs only its new events.
        self._stored = lru_cache(_REMEMBERED_RUNS)(self.store.find)

    async def __aenter__(self) -> Self:
        raise_open_files_limit()
        # Owns the runs, and whatever else must last as long as the app.
        self.tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await to_the_end(self.close())
        finally:
            self.tasks.cancel_scope.cancel()
            await self.tasks.__aexit__(None, None, None)

    def config(self) -> Config:
        return load_config(self.home)

    def library(self, project: Path, config: Config | None = None) -> Library:
        return library_for(project, self.home, (config or self.config()).extra_dirs)

    def warm(self) -> None:
        with suppress(Refusal):
            self._pool.warm(self.config(), self.tasks)

    def find(self, reference: str) -> StoredRun:
        if run := self._owned.get(reference):
            return run
        run_id = self.store.find(reference).folder.run_id
        return self._owned.get(run_id) or self._stored(run_id)

    async def launch(self, launch: Launch, sampling: SamplingChannel | None = None) -> "Run":
        """Raises `Refusal` before anything is spent or stored."""
        # A client waits for the server to start, and needs no engine to list the tools.
        from mcp_workflows.app.forecasting import forecast
        from mcp_workflows.app.planning import plan_launch
        from mcp_workflows.app.starting import start_run

        asked_at = time.time()
        log_level()
        old = self.find(launch.resume) if launch.resume else None
        plan = await plan_launch(launch, self.home, old, sampling=sampling is not None)
        forecaster = partial(forecast, plan, self.store) if launch.dry_run else None
        try:
            run = await start_run(
                plan, self.store, self._pool, asked_at, sampling, forecaster, launch.save_as
            )
        finally:
            if self._keep_warm:
                self.tasks.start_soon(self._warm_again, _REWARM_SECONDS)
        self._owned[run.folder.run_id] = run
        self.tasks.start_soon(self._own, run, plan.config)
        return run

    async def _warm_again(self, after_seconds: float = 0) -> None:
        await anyio.sleep(after_seconds)
        if self._keep_warm:
            self.warm()

    async def _own(self, run: "Run", config: Config) -> None:
        with run_log(run.folder.log, config):
            await run.live()
        # If its end could not be stored, only this process knows why it ended.
        if run.recorded_whole:
            del self._owned[run.folder.run_id]
        await self._warm_again()

    async def check(self, script: Script) -> list[Finding]:
        """All that can be told of a script without running it."""
        config = self.config()
        sandbox = await self._pool.take(config)
        try:
            error = await sandbox.load(0, script.language, script.body)
        finally:
            await sandbox.close()
        return [Finding("error", error.message, error.line, error.column)] if error else check_script(script)

    async def close(self) -> None:
        self._keep_warm = False
        await all_of(self._pool.close, *(run.interrupt for run in self._owned.values()))
