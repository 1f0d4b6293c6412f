"""The link of an agent on a worker. No model request goes out without permission from the run's owner."""

import time
import uuid
from contextlib import AbstractContextManager
from datetime import timedelta

import anyio
from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.remote.attempt import result_of
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import (
    ASK_PERMISSION,
    Checkpoint,
    Happening,
    Order,
    Permission,
    Report,
    TurnRequest,
    decode,
    encode,
    owner_queue,
)
from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.backend import Entry, Observation, ToolEffect, whole_checkpoint
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.watchdog import Watchdog

_HEARTBEAT_BYTES = 64 * KIB
_ASK_AGAIN_SECONDS = 0.5
_PATIENCE_SECONDS = 3
# A coding agent that is handed back has to start over.
_CODING_AGENT_PATIENCE_SECONDS = 120


class HandedBack(CallFailure):
    def __init__(self) -> None:
        super().__init__(Cause.WORKER, "The run's owner gave no permission to go on.")


class Owners:
    """Asks the owners of runs. One that answered nobody for a whole silence is not waited for again at once.

    One slow request proves nothing: under load, giving up on its owner would start all of its calls anew.
    """

    def __init__(self, client: Client, transport: GitTransport) -> None:
        self._client = client
        self._transport = transport
        self._alive_until: dict[str, float] = {}
        self._silent_until: dict[str, float] = {}

    def is_silent(self, owner: str) -> bool:
        now = time.monotonic()
        for deadlines in (self._alive_until, self._silent_until):
            for name in [name for name, until in deadlines.items() if until <= now]:
                del deadlines[name]
        return owner in self._silent_until

    async def ask(self, order: Order, report: Report, expected: Usage) -> Permission | None:
        """None if the report may not have arrived."""
        coding = is_coding_agent(order.route.model)
        patience = _CODING_AGENT_PATIENCE_SECONDS if coding else _PATIENCE_SECONDS
        request = TurnRequest(order.attempt, report, patience, uuid.uuid4().hex, expected)
        payload = await self._transport.pack(request, order.owner)
        deadline = time.monotonic() + order.silence_seconds
        while time.monotonic() < max(deadline, self._alive_until.get(order.owner, 0)):
            try:
                permission = await self._send(order, payload, patience)
            except (ActivityFailureError, RPCError):
                await anyio.sleep(_ASK_AGAIN_SECONDS)
            else:
                self._alive_until[order.owner] = time.monotonic() + order.silence_seconds
                self._silent_until.pop(order.owner, None)
                return permission
        self._silent_until[order.owner] = time.monotonic() + order.silence_seconds
        return None

    async def _send(self, order: Order, payload: bytes, patience: float) -> Permission:
        handle = await self._client.start_activity(
            ASK_PERMISSION,
            payload,
            id=f"{order.owner}-{order.attempt}-{uuid.uuid4().hex[:8]}",
            task_queue=owner_queue(order.owner),
            schedule_to_start_timeout=timedelta(seconds=order.silence_seconds),
            start_to_close_timeout=timedelta(seconds=order.silence_seconds + patience),
            retry_policy=RetryPolicy(maximum_attempts=1),
            rpc_timeout=timedelta(seconds=order.silence_seconds),
        )
        return decode(Permission, await result_of(handle))


class WorkerLink:
    """Keeps all that the agent reports until the owner is known to have it."""

    def __init__(self, order: Order, host: str, owners: Owners) -> None:
        self.watchdog = Watchdog(order.stall_seconds)
        self.conversation: str | None = None
        self._order = order
        self._host = host
        self._owners = owners
        self._asking = anyio.Lock()
        self._delivered = self._signs_of_life = 0
        # What came after the `_delivered` first, each with its size.
        self._pending: list[tuple[Happening, int]] = []

    def report(self, max_bytes: float = float("inf")) -> Report:
        happenings = []
        for happening, size in self._pending:
            if (max_bytes := max_bytes - size) < 0:
                break
            happenings.append(happening)
        return Report(self._host, self._delivered, tuple(happenings), self._signs_of_life)

    def heartbeat(self) -> bytes:
        return encode(self.report(_HEARTBEAT_BYTES))

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        with self.busy():
            async with self._asking:
                report = self.report()
                permission = await self._owners.ask(self._order, report, expected)
                if permission is None:
                    raise HandedBack
                self._delivered += len(report.happenings)
                del self._pending[: len(report.happenings)]
        if not permission.granted:
            raise permission.failure.exception() if permission.failure else HandedBack

    def take_messages(self, *, answered: bool = False) -> list[str]:
        return []

    async def before_tool(self, effect: ToolEffect) -> None:
        """The owner counts a remote call as having done all that it could."""

    def allow_silence(self, first_event: float, between_events: float, *, retry: bool = True) -> None:
        self.watchdog.allow_silence(first_event, between_events, retry=retry)

    def warn(self, text: str) -> None:
        self._add(Happening(warning=text))

    def doubt(self, text: str) -> None:
        self._add(Happening(doubt=text))

    def alive(self) -> None:
        self._signs_of_life += 1
        self.watchdog.alive()

    def busy(self) -> AbstractContextManager[None]:
        return self.watchdog.busy()

    def spent(self, usage: Usage, model: str | None = None) -> None:
        self._add(Happening(usage=usage, model=model))

    def record(self, entry: Entry) -> None:
        self._add(Happening(entry=entry))

    def checkpoint(self, conversation: str, kept: int = 0) -> None:
        conversation = whole_checkpoint(self.conversation or "", conversation, kept)
        # An agent's edits come back only at the end, and its turns are no good without them.
        if self._order.head:
            before = (self.conversation or self._order.conversation or "").split("\n")[1:]
            head, *lines = conversation.split("\n")
            kept = len(before) if lines[: len(before)] == before else 0
            self._add(Happening(checkpoint=Checkpoint(head, kept, tuple(lines[kept:]))))
        self.conversation = conversation

    def observed(self, observation: Observation) -> None:
        self._add(Happening(observation=observation))

    def denied(self, denial: Denial) -> None:
        self._add(Happening(denial=denial))

    def _add(self, happening: Happening) -> None:
        self._pending.append((happening, len(encode(happening))))
