"""A run's line to its workers. It starts activities, answers for the run, and leaves nothing behind.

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
from mcp_workflows.agents.remote.connection import RPC_TIMEOUT, pollers
from mcp_workflows.agents.remote.messages import (
    ASK_OWNER,
    RELEASE,
    CheckJob,
    HookJob,
    Host,
    Order,
    Outcome,
    Permission,
    Question,
    Release,
    checks_queue,
    encode,
    order_activity,
    owner_queue,
)
from mcp_workflows.agents.remote.shipping import Shipping
from mcp_workflows.agents.remote.version import mismatch, own_version, version_in
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import MAX_CONCURRENCY
from mcp_workflows.domain.tasks import all_of, first_of, task_group, to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.git.running import GitError

logger = logging.getLogger(__name__)

# Temporal wants a limit. Ours are the heartbeats, the turn limit and `timeoutMs`.
_LONGEST_ATTEMPT = timedelta(days=30)
_WATCH_SECONDS = 1.0
_BEATS_PER_SILENCE = 5
_CLOSE_SECONDS = 30
# For this long, work that was pushed for an owner that died can still be fetched by hand.
_ORPHAN_SECONDS = 24 * 3600


def new_owner() -> str:
    return f"{int(time.time())}-{uuid.uuid4().hex[:12]}"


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
    ) -> None:
        self.owner, self.shipping = owner, shipping
        # The workers that have served this run, and have not gone silent since.
        self.hosts: set[Host] = set()
        self._client = client
        self._settings = settings
        self._silence = timedelta(seconds=settings.silence_seconds)
        self._notice = notice
        self._attempts: dict[str, RemoteAttempt] = {}
        self._checks = 0
        self._listener = Worker(
            client,
            task_queue=owner_queue(owner),
            activities=[self._answer],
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

    async def send(
        self, order: Order, attempt: RemoteAttempt, host: Host | None, ended: Callable[[Outcome], None]
    ) -> Outcome | None:
        """Sends an order to `host`, or else to any worker. None if that worker went silent.

        When cancelled, it still collects the cost and the work, and tells `ended`.
        """
        if why := self._deaf:
            raise CallFailure(Cause.WORKER, f"The run can no longer hear its workers through Temporal: {why}")
        payload = await self.shipping.transport.pack(order, self.owner)
        is_check, queue = isinstance(order.job, CheckJob | HookJob), self._settings.task_queue
        queue = checks_queue(queue) if is_check else queue
        self._attempts[attempt.id] = attempt
        self._checks += is_check
        outcomes, done = [], anyio.Event()

        async def see_through() -> None:
            try:
                outcomes.append(await to_the_end(self._see_through(attempt, payload, queue, host)))
                if outcomes[0]:
                    ended(outcomes[0])
            except CallFailure as failure:
                if not is_cancelled:
                    raise
                logger.warning("After a call was ended: %s", failure.message)
            done.set()

        is_cancelled = False
        try:
            async with task_group() as tasks:
                tasks.start_soon(see_through)
                try:
                    await done.wait()
                finally:
                    is_cancelled = True
                    attempt.called_off.set()
            return outcomes[0]
        finally:
            self._checks -= is_check
            del self._attempts[attempt.id]

    async def idle_checkers(self) -> int:
        """About how many workers have no check of this run's to do."""
        try:
            return len(await pollers(self._client, checks_queue(self._settings.task_queue))) - self._checks
        except RPCError:
            return 0

    async def release(self, host: Host, worktree: str | None = None) -> None:
        """A worker that never hears of the release lets go once the owner has left."""
        with suppress(RPCError):
            await self._client.start_activity(
                RELEASE,
                encode(Release(self.owner, worktree)),
                id=f"{self.owner}-{uuid.uuid4().hex}",
                task_queue=host.queue,
                schedule_to_close_timeout=self._silence,
                retry_policy=RetryPolicy(maximum_attempts=1),
                rpc_timeout=RPC_TIMEOUT,
            )

    async def close(self) -> None:
        self._watching.cancel()
        clear = partial(self.shipping.clear, self._is_dead, in_flight=bool(self._attempts))
        releases = [partial(self.release, host) for host in self.hosts]
        try:
            with anyio.fail_after(_CLOSE_SECONDS):
                await all_of(self._listener.shutdown, clear, *releases)
        except (GitError, OSError, TimeoutError):
            logger.warning(
                "This run's refs could not be deleted from git_remote. A later run will try again."
            )

    async def _see_through(
        self, attempt: RemoteAttempt, payload: bytes, queue: str, host: Host | None
    ) -> Outcome | None:
        try:
            handle = await self._client.start_activity(
                order_activity(),
                payload,
                id=f"{self.owner}-{attempt.id}",
                task_queue=host.queue if host else queue,
                schedule_to_start_timeout=self._silence if host else None,
                start_to_close_timeout=_LONGEST_ATTEMPT,
                heartbeat_timeout=self._silence,
                retry_policy=RetryPolicy(maximum_attempts=1),
                rpc_timeout=self._silence,
            )
            if (result := await self._result(attempt, handle)) is None:
                if not attempt.called_off.is_set():
                    self.hosts -= {host, attempt.host}
                return None
            outcome = await self.shipping.transport.unpack(Outcome, result)
            self.hosts.add(outcome.report.host)
            await attempt.hear(outcome.report)
            return outcome
        except RPCError as error:
            message = f"Temporal at {self._settings.address} did not take or keep the call: {error}"
            raise CallFailure(Cause.CONNECTION, message) from None
        finally:
            await attempt.end()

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
                why = one_line(error.cause.message, 600)
                # A worker that knows no activity of this version, and cannot say so itself.
                if error.cause.type == "NotFoundError":
                    why = mismatch(version_in(""), own_version())
                raise CallFailure(Cause.WORKER, f"A worker could not run the call. {why}") from None
            return None

    async def _cancel_on_request(self, attempt: RemoteAttempt, handle: ActivityHandle[bytes]) -> None:
        """Ends when the worker has had its time to hand in the work."""
        await attempt.called_off.wait()
        # If this does not get through, the worker stops when it next asks for permission.
        with suppress(RPCError):
            await handle.cancel(rpc_timeout=RPC_TIMEOUT)
            await anyio.sleep(2 * self._settings.silence_seconds)

    @activity.defn(name=ASK_OWNER)
    async def _answer(self, payload: bytes) -> bytes:
        permission = Permission()

        async def answer() -> None:
            nonlocal permission
            question = await self.shipping.transport.unpack(Question, payload)
            if attempt := self._attempts.get(question.attempt):
                permission = await attempt.answer(question)

        async def beat() -> None:
            while True:
                await anyio.sleep(self._settings.silence_seconds / _BEATS_PER_SILENCE)
                activity.heartbeat()

        await first_of(answer, beat)
        return await self.shipping.transport.pack(permission, self.owner)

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
            polled = not self._attempts or await pollers(self._client, queue)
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
            return not await pollers(self._client, owner_queue(owner))
        except RPCError:
            return False
