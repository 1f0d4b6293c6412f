"""The owner's view of one activity. Each thing that the worker reports reaches the link exactly once."""

import uuid
from collections.abc import Sized
from contextlib import suppress

import anyio
from temporalio.client import ActivityHandle
from temporalio.service import RPCError, RPCStatusCode

from mcp_workflows.agents.remote.connection import RPC_TIMEOUT
from mcp_workflows.agents.remote.messages import Failure, Permission, Report, TurnRequest, decode
from mcp_workflows.domain.backend import RemoteLink
from mcp_workflows.domain.errors import CallFailure

_LOOK_SECONDS = 1.0
_LOOKS_PER_SECOND = 16
_LOOK_WHILE_QUEUED_SECONDS = 5.0


async def result_of(handle: ActivityHandle[bytes]) -> bytes:
    """Outlasts a server that is busy or away: the activity may be doing fine."""
    while True:
        try:
            return await handle.result()
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                raise
            await anyio.sleep(_LOOK_SECONDS)


class RemoteAttempt:
    def __init__(self, link: RemoteLink, conversation: str | None) -> None:
        # The latest that the worker has reported.
        self.conversation: str | None = None
        self._lines = (conversation or "").split("\n")[1:]
        self.id = uuid.uuid4().hex
        self.host = ""
        self.called_off = anyio.Event()
        self._link = link
        self._heard = self._signs_of_life = 0
        self._started = anyio.Event()
        self._granted: set[str] = set()

    def hear(self, report: Report) -> None:
        link = self._link
        if not self._started.is_set():
            self._started.set()
            self.host = report.host
            link.moved(report.host)
        if report.signs_of_life > self._signs_of_life:
            self._signs_of_life = report.signs_of_life
            link.alive()
        for happening in report.happenings[max(self._heard - report.first, 0) :]:
            if happening.usage:
                link.spent(happening.usage, happening.model)
            elif happening.entry:
                link.record(happening.entry)
            elif happening.observation:
                link.observed(happening.observation)
            elif happening.denial:
                link.denied(happening.denial)
            elif happening.warning:
                link.warn(happening.warning)
            elif happening.doubt:
                link.doubt(happening.doubt)
            elif saved := happening.checkpoint:
                self._lines[saved.kept :] = saved.lines
                self.conversation = "\n".join([saved.head, *self._lines])
                link.checkpoint(self.conversation)
        self._heard = max(self._heard, report.first + len(report.happenings))

    async def answer(self, request: TurnRequest) -> Permission:
        self.hear(request.report)
        if self.called_off.is_set():
            return Permission()
        if request.id in self._granted:
            return Permission(granted=True)
        try:
            # In a backoff this call may wait for others, which may be waiting for its worker's slot.
            with anyio.fail_after(request.patience_seconds):
                await self._link.turn(request.expected)
        except TimeoutError:
            return Permission()
        except CallFailure as failure:
            return Permission(failure=Failure.of(failure))
        self._granted.add(request.id)
        return Permission(granted=not self.called_off.is_set())

    async def follow(self, handle: ActivityHandle[bytes], all_attempts: Sized) -> None:
        """Reads the heartbeats until cancelled, less often the more attempts there are."""
        while True:
            with anyio.move_on_after(_LOOK_WHILE_QUEUED_SECONDS):
                await self._started.wait()
            await anyio.sleep(max(_LOOK_SECONDS, len(all_attempts) / _LOOKS_PER_SECOND))
            await self.look(handle)

    async def look(self, handle: ActivityHandle[bytes]) -> None:
        with suppress(RPCError):
            described = await handle.describe(include_heartbeat_details=True, rpc_timeout=RPC_TIMEOUT)
            for detail in await described.heartbeat_details() or ():
                self.hear(decode(Report, detail))
