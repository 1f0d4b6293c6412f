"""Serves the task queues. However an order ends, its cost and its work go back to the run's owner."""

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.guest import Guest, Machine
from mcp_workflows.agents.remote.messages import (
    RELEASE,
    AgentJob,
    CheckJob,
    Failure,
    HookJob,
    Host,
    Order,
    Outcome,
    Release,
    checks_queue,
    decode,
    order_activity,
)
from mcp_workflows.agents.remote.version import mismatch, named_with_version, own_version, version_in
from mcp_workflows.agents.remote.worker_link import HandedBack, Owners, WorkerLink
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.limits import MAX_CONCURRENCY
from mcp_workflows.domain.tasks import all_of, first_of, task_group
from mcp_workflows.domain.watchdog import TICK_SECONDS

logger = logging.getLogger(__name__)

# The answer to a heartbeat is also how a stop arrives.
_HEARTBEAT_SECONDS = 1.0
# A busy worker spaces its heartbeats out, as each is a write for the server.
_HEARTBEATS_PER_SECOND = 8
_HEARTBEATS_PER_SILENCE = 5
_LOOK_FOR_OWNER_SECONDS = 120


@dataclass
class _Attempt:
    link: WorkerLink | None = None
    # Stopping cancels only the job. A cancelled activity could hand in nothing.
    job: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: anyio.Event = field(default_factory=anyio.Event)
    result: bytes = b""


@dataclass
class _Stay:
    guest: Guest
    released: anyio.Event = field(default_factory=anyio.Event)
    orders: int = 0


class Service:
    def __init__(
        self, client: Client, transport: GitTransport, clone: Clone, machine: Machine, name: str
    ) -> None:
        self._client = client
        self._transport = transport
        self._clone = clone
        self._machine = machine
        self._host = Host(name, f"mcp-workflows-worker-{uuid.uuid4().hex}")
        self._owners = Owners(client, transport)
        self._stays: dict[str, _Stay] = {}
        self._arriving = anyio.Lock()
        self._running = 0

    @asynccontextmanager
    async def serving(self, queue: str, slots: int, checks: int) -> AsyncIterator[None]:
        """When the block ends, the orders in flight are handed back."""
        self._slots = anyio.Semaphore(slots)
        sizes = {queue: slots, checks_queue(queue): checks, self._host.queue: 2 * MAX_CONCURRENCY}
        workers = [self._worker(*each) for each in sizes.items()]
        self._tasks: TaskGroup
        async with task_group() as self._tasks:
            async with task_group() as polling:
                for worker in workers:
                    polling.start_soon(worker.run)
                yield
                await all_of(*(worker.shutdown for worker in workers))
            self._tasks.cancel_scope.cancel()

    def _worker(self, queue: str, slots: int) -> Worker:
        @activity.defn(name=order_activity())
        async def take_order(payload: bytes) -> bytes:
            return await self._take_order(payload)

        return Worker(
            self._client,
            task_queue=queue,
            identity=named_with_version(f"{self._host.name} (process {os.getpid()})"),
            activities=[take_order, self._release, self._refuse_another_version],
            max_concurrent_activities=slots,
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS / 2),
        )

    @activity.defn(dynamic=True)
    async def _refuse_another_version(self, _: Sequence[RawValue]) -> Any:
        why = mismatch(own_version(), version_in(activity.info().activity_type))
        raise ApplicationError(f"It is the worker {self._host.name}. {why}")

    @activity.defn(name=RELEASE)
    async def _release(self, payload: bytes) -> None:
        release = decode(Release, payload)
        if (stay := self._stays.get(release.owner)) and release.worktree:
            await stay.guest.release(release.worktree)
        elif stay:
            stay.released.set()

    async def _take_order(self, payload: bytes) -> bytes:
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
                        attempt.job.cancel()
            return attempt.result
        except CallFailure as failure:
            raise ApplicationError(failure.message) from None
        finally:
            self._running -= 1

    async def _serve_with_heartbeats(self, payload: bytes, attempt: _Attempt) -> None:
        await first_of(partial(self._serve, payload, attempt), partial(self._beat, attempt))
        attempt.done.set()

    async def _beat(self, attempt: _Attempt) -> None:
        silence = activity.info().heartbeat_timeout or timedelta.max
        while True:
            spaced = max(_HEARTBEAT_SECONDS, self._running / _HEARTBEATS_PER_SECOND)
            await anyio.sleep(min(spaced, silence.total_seconds() / _HEARTBEATS_PER_SILENCE))
            activity.heartbeat(*([attempt.link.heartbeat()] if attempt.link else []))

    async def _serve(self, payload: bytes, attempt: _Attempt) -> None:
        order = await self._transport.unpack(Order, payload)
        link, name = WorkerLink(order, self._host, self._owners), self._host.name
        outcome = Outcome(link.report())
        try:
            self._machine.admit(order)
            if not self._owners.is_silent(order.owner):
                outcome = await self._work(order, link, attempt)
        except Refusal as refusal:
            message = f"The worker {name} refused the call. {refusal}"
            outcome = replace(outcome, failure=Failure(Cause.WORKER, message))
        except CallFailure as failure:
            outcome = replace(
                outcome, failure=Failure(failure.cause, f"On the worker {name}: {failure.message}")
            )
        ending = outcome.failure.cause if outcome.failure else "answered" if outcome.result else "handed back"
        what = order.job.route.model if isinstance(order.job, AgentJob) else order.job.kind
        logger.info("%s, %s: %s", order.attempt[:8], what, ending)
        attempt.result = await self._transport.pack(replace(outcome, report=link.report()), order.owner)

    async def _work(self, order: Order, link: WorkerLink, attempt: _Attempt) -> Outcome:
        outcome, desk = Outcome(link.report()), None
        async with self._guest(order.owner) as guest, AsyncExitStack() as stack:

            async def job() -> None:
                nonlocal outcome, desk
                is_check = isinstance(order.job, CheckJob | HookJob)
                if not is_check:
                    await self._take_slot(order, stack)
                attempt.link = link
                if not is_check:
                    desk = await stack.enter_async_context(guest.desk(order, link))
                result = await (guest.work(order, desk, link) if desk else guest.check(order, link))
                outcome = replace(outcome, result=result)

            failure = await _failure_of(job, link, attempt.job)
            outcome = replace(outcome, failure=failure)
            if desk is None or order.site.message is None:
                return outcome
            if outcome.result or outcome.failure or isinstance(order.job, AgentJob):
                return replace(outcome, saved=await guest.hand_in(order, desk, link))
            # A command that was cut off starts again from where it began.
            await desk.remove()
            return outcome

    async def _take_slot(self, order: Order, stack: AsyncExitStack) -> None:
        """The shared queue and the worker's own have the same slots."""
        with anyio.move_on_after(order.patience_seconds):
            await stack.enter_async_context(self._slots)
            return
        raise HandedBack

    @asynccontextmanager
    async def _guest(self, owner: str) -> AsyncIterator[Guest]:
        async with self._arriving:
            stay = self._stays.get(owner) or await self._tasks.start(self._host_run, owner)
            stay.orders += 1
        try:
            yield stay.guest
        finally:
            stay.orders -= 1

    async def _host_run(self, owner: str, *, task_status: TaskStatus[_Stay]) -> None:
        """Lasts until the run releases the worker, or its owner is gone."""
        stay = self._stays[owner] = _Stay(Guest(owner, self._clone, self._machine))
        async with stay.guest.staying():
            task_status.started(stay)
            while not stay.released.is_set():
                with anyio.move_on_after(_LOOK_FOR_OWNER_SECONDS) as waiting:
                    await stay.released.wait()
                if waiting.cancelled_caught and await self._owners.has_left(owner):
                    stay.released.set()
            while stay.orders:
                await anyio.sleep(TICK_SECONDS)
            del self._stays[owner]


async def _failure_of(
    job: Callable[[], Awaitable[None]], link: WorkerLink, stopping: anyio.CancelScope
) -> Failure | None:
    """None also if the job was stopped or is handed back."""

    async def tick() -> None:
        while True:
            await anyio.sleep(TICK_SECONDS)
            link.watchdog.tick()

    try:
        with stopping:
            async with task_group() as tasks:
                tasks.start_soon(tick)
                await job()
                tasks.cancel_scope.cancel()
    except HandedBack:
        pass
    except CallFailure as failure:
        return Failure.of(failure)
    except Exception as error:
        logger.exception("An order broke")
        return Failure(Cause.INTERNAL, f"{type(error).__name__}: {error}")
    return None
