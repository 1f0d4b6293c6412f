"""Serves the task queue. However an attempt ends, its cost and its work go back to the run's owner."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import RUN_AGENT, Failure, Order, Outcome
from mcp_workflows.agents.remote.worker_link import HandedBack, Owners, Watchdog, WorkerLink
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Link, Reply
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal

logger = logging.getLogger(__name__)

# The answer to a heartbeat is also how a stop arrives.
_HEARTBEAT_SECONDS = 1.0
# A busy worker spaces its heartbeats out, as each is a write for the server.
_HEARTBEATS_PER_SECOND = 8
_HEARTBEATS_PER_SILENCE = 5


class Machine(Protocol):
    """What a worker's own config decides."""

    def admit(self, order: Order) -> Scope:
        """The reach that the order gets, its folders aside. Raises `Refusal`."""

    def watchdog(self, order: Order) -> Watchdog: ...

    async def perform(self, task: AgentTask, link: Link) -> Reply:
        """The agent and then its gate. Raises `CallFailure`."""


class Service:
    def __init__(
        self, client: Client, transport: GitTransport, clone: Clone, machine: Machine, host: str
    ) -> None:
        self._client = client
        self._transport = transport
        self._clone = clone
        self._machine = machine
        self._host = host
        self._owners = Owners(client, transport)
        self._running = 0

    def worker(self, queue: str, slots: int) -> Worker:
        """When it is shut down, it hands its calls back."""
        return Worker(
            self._client,
            task_queue=queue,
            activities=[self._run_agent],
            max_concurrent_activities=slots,
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS / 2),
        )

    @activity.defn(name=RUN_AGENT)
    async def _run_agent(self, payload: bytes) -> bytes:
        attempt = _Attempt()
        beating = asyncio.create_task(self._beat(attempt))
        self._running += 1
        serving = asyncio.create_task(self._serve(payload, attempt))
        try:
            try:
                return await asyncio.shield(serving)
            except asyncio.CancelledError:
                # Only the agent is cancelled. An activity that ended as cancelled could hand in nothing.
                attempt.cancel()
                while not serving.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([serving])
                return serving.result()
        except CallFailure as failure:
            raise ApplicationError(failure.message) from None
        finally:
            self._running -= 1
            beating.cancel()

    async def _beat(self, attempt: "_Attempt") -> None:
        silence = activity.info().heartbeat_timeout or timedelta.max
        while True:
            spaced = max(_HEARTBEAT_SECONDS, self._running / _HEARTBEATS_PER_SECOND)
            await asyncio.sleep(min(spaced, silence.total_seconds() / _HEARTBEATS_PER_SILENCE))
            activity.heartbeat(*([attempt.link.heartbeat()] if attempt.link else []))

    async def _serve(self, payload: bytes, attempt: "_Attempt") -> bytes:
        order = await self._transport.unpack(Order, payload)
        link = attempt.link = WorkerLink(order, self._host, self._owners, self._machine.watchdog(order))
        try:
            outcome = await self._work(order, link, attempt)
        except Refusal as refusal:
            message = f"The worker {self._host} refused the call. {refusal}"
            outcome = Outcome(link.report(), failure=Failure(Cause.WORKER, message))
        except CallFailure as failure:
            message = f"On the worker {self._host}: {failure.message}"
            outcome = Outcome(link.report(), failure=Failure(failure.cause, message))
        ending = outcome.failure.cause if outcome.failure else "answered" if outcome.reply else "handed back"
        logger.info("%s on %s: %s", order.attempt[:8], order.route.model, ending)
        return await self._transport.pack(outcome, order.owner)

    async def _work(self, order: Order, link: WorkerLink, attempt: "_Attempt") -> Outcome:
        own = self._machine.admit(order)
        if self._owners.is_silent(order.owner):
            return Outcome(link.report())
        async with self._clone.worktree(order) as worktree:
            task = _task(order, self._clone.scope(order, worktree, own))
            ending = await attempt.run(asyncio.create_task(self._perform(task, link)))
            work, note = (None, "") if order.head else await self._clone.hand_in(order, worktree)
        outcome = Outcome(link.report(), conversation=link.conversation, work=work, note=note)
        return (
            replace(outcome, reply=ending) if isinstance(ending, Reply) else replace(outcome, failure=ending)
        )

    async def _perform(self, task: AgentTask, link: WorkerLink) -> Reply:
        return await link.watchdog.watch(self._machine.perform(task, link))


class _Attempt:
    def __init__(self) -> None:
        self.link: WorkerLink | None = None
        self._agent: asyncio.Task[Reply] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._agent:
            self._agent.cancel()

    async def run(self, agent: asyncio.Task[Reply]) -> Reply | Failure | None:
        self._agent = agent
        if self._cancelled:
            agent.cancel()
        await asyncio.wait([agent])
        if agent.cancelled() or isinstance(error := agent.exception(), HandedBack):
            return None
        if error is None:
            return agent.result()
        if isinstance(error, CallFailure):
            return Failure.of(error)
        logger.error("A call broke", exc_info=error)
        return Failure(Cause.INTERNAL, f"{type(error).__name__}: {error}")


def _task(order: Order, scope: Scope) -> AgentTask:
    return AgentTask(
        prompt=order.prompt,
        route=order.route,
        scope=scope,
        schema=order.schema,
        instructions=order.instructions,
        tools=None if order.tools is None else frozenset(order.tools),
        conversation=order.conversation,
        fork=order.fork,
        gate=order.gate,
    )
