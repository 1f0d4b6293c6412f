"""The link of a job on a worker. No model request goes out without permission from the run's owner."""

import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Literal

import anyio
from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.remote.attempt import result_of
from mcp_workflows.agents.remote.connection import pollers
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import (
    ASK_OWNER,
    AgentJob,
    Checkpoint,
    Happening,
    Host,
    Order,
    Permission,
    Pushed,
    Question,
    Report,
    encode,
    owner_queue,
)
from mcp_workflows.domain.access import Access, Denial
from mcp_workflows.domain.backend import Entry, Observation, ToolEffect, whole_checkpoint
from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.watchdog import Watchdog

_HEARTBEAT_BYTES = 64 * KIB
_ASK_AGAIN_SECONDS = 0.5
_PATIENCE_SECONDS = 3
# A coding agent that is handed back has to start over.
_CODING_AGENT_PATIENCE_SECONDS = 120
# Temporal wants a time limit. Our real limit is the owner's heartbeats.
_LONGEST_ANSWER = timedelta(days=30)


class HandedBack(CallFailure):
    def __init__(self) -> None:
        super().__init__(Cause.WORKER, "The run's owner gave no permission to go on.")


class MessagesCame(CallFailure):
    """The agent goes on from its checkpoint, and takes them in before it asks for that turn again."""

    def __init__(self) -> None:
        super().__init__(Cause.WORKER, "The agent has messages.")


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

    async def has_left(self, owner: str) -> bool:
        try:
            return not await pollers(self._client, owner_queue(owner))
        except RPCError:
            return False

    async def ask(self, order: Order, question: Question) -> Permission | None:
        """None if the question may not have arrived."""
        payload = await self._transport.pack(question, order.owner)
        deadline = time.monotonic() + order.silence_seconds
        while time.monotonic() < max(deadline, self._alive_until.get(order.owner, 0)):
            try:
                permission = await self._send(order, payload)
            except (ActivityFailureError, RPCError):
                await anyio.sleep(_ASK_AGAIN_SECONDS)
            else:
                self._alive_until[order.owner] = time.monotonic() + order.silence_seconds
                self._silent_until.pop(order.owner, None)
                return permission
        self._silent_until[order.owner] = time.monotonic() + order.silence_seconds
        return None

    async def _send(self, order: Order, payload: bytes) -> Permission:
        silence = timedelta(seconds=order.silence_seconds)
        handle = await self._client.start_activity(
            ASK_OWNER,
            payload,
            id=f"{order.owner}-{order.attempt}-{uuid.uuid4().hex[:8]}",
            task_queue=owner_queue(order.owner),
            schedule_to_start_timeout=silence,
            start_to_close_timeout=_LONGEST_ANSWER,
            heartbeat_timeout=silence,
            retry_policy=RetryPolicy(maximum_attempts=1),
            rpc_timeout=silence,
        )
        return await self._transport.unpack(Permission, await result_of(handle))


class WorkerLink:
    """Keeps all that the job reports until the owner is known to have it.

    A writer's checkpoint goes out only behind the edits that it tells of, so the owner always has a pair
    from which any worker can go on.
    """

    def __init__(self, order: Order, host: Host, owners: Owners) -> None:
        agent = order.job if isinstance(order.job, AgentJob) else None
        self.watchdog = Watchdog(agent.stall_seconds if agent else None)
        self.conversation: str | None = None
        # Pushes a writer's edits so far. None if there are no new ones.
        self.push_edits: Callable[[], Awaitable[Pushed | None]] | None = None
        self._order, self._host, self._owners = order, host, owners
        self._is_coding_agent = bool(agent and is_coding_agent(agent.route.model))
        self._reported = (agent and agent.conversation) or ""
        self._messages = list(agent.messages) if agent else []
        self._may_have_edits = False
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

    def hand_in(self, edits: Pushed | None) -> None:
        """Reports the edits so far, and then the conversation that made them."""
        if edits:
            self._add(Happening(edits=edits))
        if self.conversation not in (None, self._reported):
            before, (head, *lines) = self._reported.split("\n")[1:], str(self.conversation).split("\n")
            kept = len(before) if lines[: len(before)] == before else 0
            self._add(Happening(checkpoint=Checkpoint(head, kept, tuple(lines[kept:]))))
            self._reported = str(self.conversation)

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        if messages := (await self._ask("turn", expected)).messages:
            self._messages += messages
            raise MessagesCame

    async def try_gate(self) -> Judgement:
        judgement = (await self._ask("gate")).judgement
        assert judgement is not None
        return judgement

    def take_messages(self, *, answered: bool = False) -> list[str]:
        taken, self._messages = self._messages, []
        return taken

    async def before_tool(self, effect: ToolEffect) -> None:
        self._add(Happening(effect=effect))
        # All else is lost with this worker, so the owner can hear of it later.
        if effect == "outside" or (effect == "command" and self._order.access is Access.FULL):
            await self._ask("tool")
        self._may_have_edits |= effect not in ("read", "git")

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
        self.conversation = whole_checkpoint(self.conversation or "", conversation, kept)
        if self._order.site.message is None:
            self.hand_in(None)

    def observed(self, observation: Observation) -> None:
        self._add(Happening(observation=observation))

    def denied(self, denial: Denial) -> None:
        self._add(Happening(denial=denial))

    async def _ask(self, about: Literal["turn", "tool", "gate"], expected: Usage = NO_USAGE) -> Permission:
        patience = _CODING_AGENT_PATIENCE_SECONDS if self._is_coding_agent else _PATIENCE_SECONDS
        with self.busy():
            async with self._asking:
                may_have_edits = self._may_have_edits or self._is_coding_agent or about == "gate"
                self.hand_in(await self.push_edits() if self.push_edits and may_have_edits else None)
                # The tool that is about to run may write.
                self._may_have_edits &= about == "tool"
                report = self.report()
                question = Question(about, self._order.attempt, report, uuid.uuid4().hex, patience, expected)
                if (permission := await self._owners.ask(self._order, question)) is None:
                    raise HandedBack
                self._delivered += len(report.happenings)
                del self._pending[: len(report.happenings)]
        if not (permission.granted or permission.messages):
            raise permission.failure.exception() if permission.failure else HandedBack
        return permission

    def _add(self, happening: Happening) -> None:
        self._pending.append((happening, len(encode(happening))))
