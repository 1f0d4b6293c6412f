"""A run's remote backends. They share one connection, made when the first call needs it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import anyio

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.remote import load_temporal, require_temporal
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.shipping import Shipping
from mcp_workflows.agents.remote.snapshots import repository_of
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.backend import AgentTask, Capabilities, Entry, Link, RemoteLink, Reply
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import to_the_end

if TYPE_CHECKING:
    from temporalio.client import Client

    from mcp_workflows.agents.remote.dispatcher import Dispatcher

# A call that has outlived this many workers may be what kills them.
_MAX_LOST_WORKERS = 4
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8


def check_remote_model(spec: str) -> None:
    """Keys and programs are the workers' concern."""
    if spec == SAMPLING:
        raise Refusal(
            "The model sampling cannot run on a worker, as it needs the MCP client. "
            "Configure another model, or remove [temporal] from the config."
        )
    require_temporal()


async def reach_workers(settings: Temporal, directory: Path) -> tuple["Client", GitTransport]:
    """Raises `Refusal` if the server, the git remote or the workspace will not do."""
    top = await repository_of(directory)
    await load_temporal()
    from mcp_workflows.agents.remote.connection import connect

    return await connect(settings), await GitTransport.reach(settings.git_remote, top)


class RemoteWorkers:
    """A run's connection to the task queue. It lasts as long as its `async with`."""

    def __init__(
        self,
        settings: Temporal,
        directory: Path,
        home: Home,
        notice: Callable[[str], None],
        *,
        economy: bool = False,
    ) -> None:
        self._economy = economy
        self._settings = settings
        self._directory = directory
        self._private = (*home.private, home.worktrees)
        self._notice = notice
        self._lock = anyio.Lock()
        self._dispatcher: Dispatcher | None = None

    def backend(self, spec: str) -> "RemoteBackend":
        check_remote_model(spec)
        return RemoteBackend(self, spec)

    async def dispatcher(self) -> "Dispatcher":
        async with self._lock:
            if self._dispatcher is None:
                try:
                    client, transport = await reach_workers(self._settings, self._directory)
                except Refusal as refusal:
                    raise CallFailure(Cause.WORKER, str(refusal)) from None
                from mcp_workflows.agents.remote.dispatcher import Dispatcher, new_owner

                owner = new_owner()
                shipping = Shipping(transport, owner, self._private)
                self._dispatcher = Dispatcher(
                    client, self._settings, owner, shipping, self._notice, self._tasks, economy=self._economy
                )
            return self._dispatcher

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._dispatcher:
                await to_the_end(self._dispatcher.close())
        finally:
            self._tasks.cancel_scope.cancel()
            await self._tasks.__aexit__(None, None, None)


class RemoteBackend:
    """Has one attempt at a task done by a worker, and by another if that one is lost or hands it back."""

    def __init__(self, workers: RemoteWorkers, spec: str) -> None:
        # A coding agent keeps its sessions on one machine, and by folder.
        portable = not is_coding_agent(spec)
        self.capabilities = Capabilities(streams=False, continues=portable, forks=portable, verifies=portable)
        self._workers = workers

    async def run(self, task: AgentTask, link: Link) -> Reply:
        link = cast(RemoteLink, link)
        dispatcher = await self._workers.dispatcher()
        lost, pause = 0, _FIRST_PAUSE_SECONDS
        while lost < _MAX_LOST_WORKERS:
            outcome = await dispatcher.attempt(task, link)
            if outcome.lost:
                lost += 1
                link.record(Entry("note", "The worker was lost, and with it this attempt."))
            elif outcome.failure:
                raise outcome.failure.exception()
            elif outcome.reply:
                return outcome.reply
            else:
                link.record(Entry("note", f"The worker {outcome.report.host} handed the call back."))
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            if outcome.conversation and self.capabilities.continues:
                task = replace(task, prompt=None, conversation=outcome.conversation, fork=False)
            await link.wait_for_backoff()
        raise CallFailure(
            Cause.WORKER,
            f"{lost} workers in turn went silent during this call. See their logs, "
            "or if they are only slow, raise silence_seconds under [temporal].",
        )

    async def close(self) -> None:
        """The connection belongs to the run."""
