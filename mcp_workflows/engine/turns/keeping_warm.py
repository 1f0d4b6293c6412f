"""Keeps conversations in their provider's cache while their run waits for something else."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from mcp_workflows.domain.backend import AgentTask, Backend
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.engine.turns.link import CallLink

Resting = tuple[Backend, AgentTask]


@asynccontextmanager
async def keeping_warm(resting: Iterable[Resting], link: CallLink) -> AsyncIterator[None]:
    async with task_group() as tasks:
        for backend, task in resting:
            if keep_warm := getattr(backend, "keep_warm", None):
                tasks.start_soon(keep_warm, task, _CacheKeeper(link))
        yield
        tasks.cancel_scope.cancel()


class _CacheKeeper:
    """The link of a request that only keeps a cache warm. It is paid for, but takes no turn and no slot."""

    def __init__(self, link: CallLink) -> None:
        self._link = link

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        shared = self._link.shared
        if shared.budget.overspent() or shared.backoff.seconds_left() > 0:
            raise CallFailure(Cause.BUDGET, "No request may be sent now.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link, name)
