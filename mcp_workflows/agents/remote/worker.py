"""Serves the task queue. However an attempt ends, its cost and its work go back to the run's owner."""

import asyncio
import logging
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Protocol

import anyio
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import RUN_AGENT, Failure, Order, Outcome
from mcp_workflows.agents.remote.worker_link import HandedBack, Owners, WorkerLink
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Backend, Reply
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.schemas import read_value
from mcp_workflows.domain.tasks import first_of, task_group
from mcp_workflows.domain.watchdog import TICK_SECONDS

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

    def backend(self, order: Order) -> Backend:
        """The one for an order that was admitted."""


class Service:
    """Runs each order in a fresh worktree: one attempt at the agent, and then its gate."""

    def __init__(
        self, client: Client, transport: GitTransport, clone: Clone, machine: Machine, place: Place, host: str
    ) -> None:
        self._place = place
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
        self._running += 1
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._serve_with_heartbeats, payload, attempt)
                while not attempt.done.is_set():
                    try:
                        await attempt.done.wait()
                    except asyncio.CancelledError:
                        if tasks.cancel_scope.cancel_called:
                            raise
                        # Only the agent is cancelled. A cancelled activity could hand in nothing.
                        attempt.agent.cancel()
            return attempt.result
        except CallFailure as failure:
            raise ApplicationError(failure.message) from None
        finally:
            self._running -= 1

    async def _serve_with_heartbeats(self, payload: bytes, attempt: "_Attempt") -> None:
        await first_of(partial(self._serve, payload, attempt), partial(self._beat, attempt))
        attempt.done.set()

    async def _beat(self, attempt: "_Attempt") -> None:
        silence = activity.info().heartbeat_timeout or timedelta.max
        while True:
            spaced = max(_HEARTBEAT_SECONDS, self._running / _HEARTBEATS_PER_SECOND)
            await anyio.sleep(min(spaced, silence.total_seconds() / _HEARTBEATS_PER_SILENCE))
            activity.heartbeat(*([attempt.link.heartbeat()] if attempt.link else []))

    async def _serve(self, payload: bytes, attempt: "_Attempt") -> None:
        order = await self._transport.unpack(Order, payload)
        link = attempt.link = WorkerLink(order, self._host, self._owners)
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
        attempt.result = await self._transport.pack(outcome, order.owner)

    async def _work(self, order: Order, link: WorkerLink, attempt: "_Attempt") -> Outcome:
        own = self._machine.admit(order)
        if self._owners.is_silent(order.owner):
            return Outcome(link.report())
        async with self._clone.worktree(order) as worktree:
            task = _task(order, self._clone.scope(order, worktree, own))
            ending = await attempt.run(self._machine.backend(order), task, link, self._place)
            work, note = (None, "") if order.head else await self._clone.hand_in(order, worktree)
        outcome = Outcome(link.report(), conversation=link.conversation, work=work, note=note)
        return (
            replace(outcome, reply=ending) if isinstance(ending, Reply) else replace(outcome, failure=ending)
        )


class _Attempt:
    def __init__(self) -> None:
        self.link: WorkerLink | None = None
        self.agent = anyio.CancelScope()
        self.done = anyio.Event()
        self.result = b""

    async def run(
        self, backend: Backend, task: AgentTask, link: WorkerLink, place: Place
    ) -> Reply | Failure | None:
        """None if the call is handed back."""
        try:
            with self.agent:
                async with task_group() as tasks:
                    tasks.start_soon(_tick, link)
                    reply = await _answer_and_gate(backend, task, link, place)
                    tasks.cancel_scope.cancel()
                return reply
        except HandedBack:
            pass
        except CallFailure as failure:
            return Failure.of(failure)
        except Exception as error:
            logger.exception("A call broke")
            return Failure(Cause.INTERNAL, f"{type(error).__name__}: {error}")
        return None


async def _tick(link: WorkerLink) -> None:
    while True:
        await anyio.sleep(TICK_SECONDS)
        link.watchdog.tick()


async def _answer_and_gate(backend: Backend, task: AgentTask, link: WorkerLink, place: Place) -> Reply:
    async with place.enter(task.scope, None) as scope:
        start = await place.start_in_folder(task.gate, scope, link) if task.gate else ""
        reply = await link.watchdog.watch(backend.run(replace(task, scope=scope), link))
        # An answer that breaks the schema goes back for repair, and the gate runs after that.
        if task.gate is None or (task.schema is not None and read_value(reply.text, task.schema)[1]):
            return reply
        judgement = await place.judge_folder(task.gate, start, scope, link)
    if judgement.outcome != "passed":
        raise CallFailure(Cause.GATE if judgement.outcome == "failed" else Cause.UNJUDGED, judgement.message)
    return reply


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
        lasting_folder=False,
    )
