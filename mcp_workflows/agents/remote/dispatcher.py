"""A run's line to its workers. It starts activities, answers for the run, and leaves no ref behind.

Temporal retries nothing. Every attempt is an activity of its own, so the cost of each is known.
"""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

import anyio
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

from mcp_workflows.agents.remote.attempt import RemoteAttempt, result_of
from mcp_workflows.agents.remote.connection import RPC_TIMEOUT, is_polled
from mcp_workflows.agents.remote.messages import (
    ASK_PERMISSION,
    RUN_AGENT,
    Order,
    Outcome,
    Permission,
    Report,
    TurnRequest,
    encode,
    owner_queue,
)
from mcp_workflows.agents.remote.shipping import Shipment, Shipping
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.backend import AgentTask, RemoteLink
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import MAX_CONCURRENCY
from mcp_workflows.domain.tasks import all_of, first_of, task_group, to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.git.running import GitError

logger = logging.getLogger(__name__)

# Temporal wants a limit. Ours are the heartbeats, the turn limit and `timeoutMs`.
_LONGEST_ATTEMPT = timedelta(days=30)
_WATCH_SECONDS = 1.0
_CLOSE_SECONDS = 30
# For this long, work that was pushed for an owner that died can still be fetched by hand.
_ORPHAN_SECONDS = 24 * 3600


def new_owner() -> str:
    return f"{int(time.time())}-{uuid.uuid4().hex[:12]}"


def _lost(attempt: RemoteAttempt) -> Outcome:
    return Outcome(Report(attempt.host, 0, (), 0), conversation=attempt.conversation, lost=True)


class Dispatcher:
    """Sends a run's attempts to workers. Its own tasks run in `tasks`, and end with `close`."""

    def __init__(
        self,
        client: Client,
        settings: Temporal,
        owner: str,
        shipping: Shipping,
        notice: Callable[[str], None],
        tasks: TaskGroup,
        *,
        economy: bool,
    ) -> None:
        self._economy = economy
        self._client = client
        self._settings = settings
        self._owner = owner
        self._shipping = shipping
        self._notice = notice
        self._attempts: dict[str, RemoteAttempt] = {}
        self._listener = Worker(
            client,
            task_queue=owner_queue(owner),
            activities=[self._give_permission],
            max_concurrent_activities=2 * MAX_CONCURRENCY,
        )
        self._deaf: Exception | None = None
        self._watching = anyio.CancelScope()
        tasks.start_soon(self._listen)
        tasks.start_soon(self._watch_queue)

    async def _listen(self) -> None:
        try:
            await self._listener.run()
        except Exception as error:
            self._deaf = error

    async def attempt(self, task: AgentTask, link: RemoteLink) -> Outcome:
        """When cancelled, it still collects the cost and the work."""
        if why := self._deaf:
            raise CallFailure(Cause.WORKER, f"The run can no longer hear its workers through Temporal: {why}")
        attempt = RemoteAttempt(link, task.conversation)
        link.moved("")
        shipment = await self._shipping.send(task)
        payload = await self._shipping.transport.pack(self._order(attempt, task, shipment), self._owner)
        self._attempts[attempt.id] = attempt
        outcomes, done = [], anyio.Event()

        async def see_through() -> None:
            try:
                outcomes.append(await to_the_end(self._see_through(attempt, payload, shipment, link)))
            except CallFailure as failure:
                if not attempt.called_off.is_set():
                    raise
                logger.warning("After a call was ended: %s", failure.message)
            done.set()

        try:
            async with task_group() as tasks:
                tasks.start_soon(see_through)
                try:
                    await done.wait()
                finally:
                    attempt.called_off.set()
            return outcomes[0]
        finally:
            del self._attempts[attempt.id]

    async def close(self) -> None:
        self._watching.cancel()
        clear = partial(self._shipping.clear, self._is_dead, in_flight=bool(self._attempts))
        try:
            with anyio.fail_after(_CLOSE_SECONDS):
                await all_of(self._listener.shutdown, clear)
        except (GitError, OSError, TimeoutError):
            logger.warning(
                "This run's refs could not be deleted from git_remote. A later run will try again."
            )

    def _order(self, attempt: RemoteAttempt, task: AgentTask, shipment: Shipment) -> Order:
        return Order(
            owner=self._owner,
            attempt=attempt.id,
            silence_seconds=self._settings.silence_seconds,
            prompt=task.prompt,
            route=task.route,
            schema=task.schema,
            instructions=task.instructions,
            tools=None if task.tools is None else tuple(task.tools),
            conversation=task.conversation,
            fork=task.fork,
            gate=task.gate,
            stall_seconds=task.stall_seconds,
            commit_message=task.commit_message,
            access=task.scope.access,
            web=task.scope.web,
            start=shipment.start,
            head=shipment.head,
            root=shipment.root,
            directory=shipment.directory,
            economy=self._economy,
        )

    async def _see_through(
        self, attempt: RemoteAttempt, payload: bytes, shipment: Shipment, link: RemoteLink
    ) -> Outcome:
        try:
            handle = await self._client.start_activity(
                RUN_AGENT,
                payload,
                id=f"{self._owner}-{attempt.id}",
                task_queue=self._settings.task_queue,
                start_to_close_timeout=_LONGEST_ATTEMPT,
                heartbeat_timeout=timedelta(seconds=self._settings.silence_seconds),
                retry_policy=RetryPolicy(maximum_attempts=1),
                rpc_timeout=timedelta(seconds=self._settings.silence_seconds),
            )
            result = await self._result(attempt, handle)
        except RPCError as error:
            message = f"Temporal at {self._settings.address} did not take or keep the call: {error}"
            raise CallFailure(Cause.CONNECTION, message) from None
        if result is None:
            return _lost(attempt)
        outcome = await self._shipping.transport.unpack(Outcome, result)
        attempt.hear(outcome.report)
        if outcome.conversation and outcome.conversation != attempt.conversation:
            link.checkpoint(outcome.conversation)
        await self._shipping.receive(shipment, outcome, link)
        return outcome

    async def _result(self, attempt: RemoteAttempt, handle: ActivityHandle[bytes]) -> bytes | None:
        result = None

        async def collect() -> None:
            nonlocal result
            result = await result_of(handle)

        try:
            await first_of(
                collect,
                partial(self._cancel_on_request, attempt, handle),
                partial(attempt.follow, handle, self._attempts),
            )
            return result
        except ActivityFailureError as error:
            await attempt.look(handle)
            if isinstance(error.cause, ApplicationError) and not attempt.called_off.is_set():
                worker = f"The worker {attempt.host}".strip()
                why = one_line(error.cause.message, 600)
                raise CallFailure(Cause.WORKER, f"{worker} could not run the call: {why}") from None
            return None

    async def _cancel_on_request(self, attempt: RemoteAttempt, handle: ActivityHandle[bytes]) -> None:
        """Ends when the worker has had its time to hand in the work."""
        await attempt.called_off.wait()
        # If this does not get through, the worker stops when it next asks for permission.
        with suppress(RPCError):
            await handle.cancel(rpc_timeout=RPC_TIMEOUT)
            await anyio.sleep(2 * self._settings.silence_seconds)

    @activity.defn(name=ASK_PERMISSION)
    async def _give_permission(self, payload: bytes) -> bytes:
        request = await self._shipping.transport.unpack(TurnRequest, payload)
        attempt = self._attempts.get(request.attempt)
        return encode(await attempt.answer(request) if attempt else Permission())

    async def _watch_queue(self) -> None:
        shown = ""
        with self._watching:
            while True:
                await anyio.sleep(_WATCH_SECONDS)
                trouble = await self._trouble()
                # The run has one notice, which may be the backoff's.
                if trouble or shown:
                    self._notice(shown := trouble)

    async def _trouble(self) -> str:
        queue = self._settings.task_queue
        try:
            polled = not self._attempts or await is_polled(self._client, queue)
        except RPCError as error:
            return f"Temporal at {self._settings.address} does not answer: {one_line(str(error), 200)}"
        # A worker whose slots are full does not poll.
        if polled or not self._attempts or any(attempt.host for attempt in self._attempts.values()):
            return ""
        return (
            f"No worker polls the task queue {queue}: none is running, or all are busy with other runs. "
            "Start one with: mcp-workflows worker"
        )

    async def _is_dead(self, owner: str) -> bool:
        born = owner.partition("-")[0]
        if not born.isdigit() or time.time() - int(born) < _ORPHAN_SECONDS:
            return False
        try:
            return not await is_polled(self._client, owner_queue(owner))
        except RPCError:
            return False
