"""The owner's view of one activity. Each thing that the worker reports reaches the link exactly once."""

import uuid
from collections.abc import Awaitable, Callable, Sized
from contextlib import suppress
from typing import cast

import anyio
from temporalio.client import ActivityHandle
from temporalio.service import RPCError, RPCStatusCode

from mcp_workflows.agents.remote.connection import RPC_TIMEOUT
from mcp_workflows.agents.remote.errand import Errand
from mcp_workflows.agents.remote.messages import (
    AgentJob,
    Failure,
    Happening,
    Host,
    Permission,
    Pushed,
    Question,
    Report,
    decode,
)
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import RemoteLink
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.tasks import first_of, to_the_end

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
    def __init__(self, errand: Errand, take_edits: Callable[[Pushed], Awaitable[None]]) -> None:
        self.id = uuid.uuid4().hex
        self.host: Host | None = None
        self.called_off = anyio.Event()
        # Set if edits could not be taken. No later checkpoint is taken either, as it would count on those
        # edits.
        self.failure: CallFailure | None = None
        self._errand, self._link, self._take_edits = errand, errand.link, take_edits
        job = errand.job
        self._lines = (job.conversation or "").split("\n")[1:] if isinstance(job, AgentJob) else []
        self._heard = self._signs_of_life = 0
        self._started, self._hearing = anyio.Event(), anyio.Lock()
        self._is_over = False
        self._answers: dict[str, Permission] = {}

    async def hear(self, report: Report) -> None:
        await to_the_end(self._hear(report))

    async def end(self) -> None:
        """A worker that counts as lost may still speak, and must not be heard."""
        async with self._hearing:
            self._is_over = True
            self.called_off.set()

    async def answer(self, question: Question) -> Permission:
        await self.hear(question.report)
        if self.failure:
            return Permission(failure=Failure.of(self.failure))

        async def decide() -> None:
            if question.id not in self._answers:
                self._answers[question.id] = await self._decide(question)

        if not self.called_off.is_set():
            await first_of(decide, self.called_off.wait)
        return Permission() if self.called_off.is_set() else self._answers[question.id]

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
                await self.hear(decode(Report, detail))

    async def _decide(self, question: Question) -> Permission:
        errand, link = self._errand, self._link
        try:
            if question.about == "gate" and errand.try_gate:
                return Permission(granted=True, judgement=await errand.try_gate())
            if question.about == "turn":
                # A worker asks for a turn only once the conversation holds what it was told.
                errand.unread = tuple(link.take_messages()) if errand.takes_messages else ()
                if errand.unread:
                    return Permission(messages=errand.unread)
                # In a backoff this call may wait for others, which may be waiting for its worker's slot.
                with anyio.fail_after(question.patience_seconds):
                    await link.turn(question.expected)
        except TimeoutError:
            return Permission()
        except CallFailure as failure:
            return Permission(failure=Failure.of(failure))
        return Permission(granted=True)

    async def _hear(self, report: Report) -> None:
        async with self._hearing:
            if self._is_over:
                return
            if self.host is None:
                self.host = report.host
                self._started.set()
                if isinstance(self._errand.job, AgentJob):
                    cast(RemoteLink, self._link).moved(report.host.name)
            if report.signs_of_life > self._signs_of_life:
                self._signs_of_life = report.signs_of_life
                self._link.alive()
            for happening in report.happenings[max(self._heard - report.first, 0) :]:
                try:
                    await self._pass_on(happening)
                except CallFailure as failure:
                    self.failure = failure
            self._heard = max(self._heard, report.first + len(report.happenings))

    async def _pass_on(self, happening: Happening) -> None:
        link = self._link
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
        elif happening.effect:
            is_unconfined = happening.effect == "command" and self._errand.scope.access is Access.FULL
            self._errand.reached_outside |= is_unconfined or happening.effect == "outside"
            await link.before_tool(happening.effect)
        elif happening.edits:
            await self._take_edits(happening.edits)
        elif (saved := happening.checkpoint) and not self.failure:
            self._lines[saved.kept :] = saved.lines
            self._errand.conversation = "\n".join([saved.head, *self._lines])
            link.checkpoint(self._errand.conversation)
