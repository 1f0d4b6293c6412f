"""A session with an ACP agent: opened or continued, with the task's model and a mode that asks."""

import json
import re
from importlib import import_module
from typing import Any

import anyio

from mcp_workflows.agents.coding.acp.known import KNOWN, UNKNOWN, Traits
from mcp_workflows.agents.coding.acp.turn import Turn
from mcp_workflows.agents.coding.backend import Attempt, CodingAgent
from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.history import SessionLost
from mcp_workflows.agents.coding.lent_tools import SERVER_NAME
from mcp_workflows.agents.coding.program import Message, Program
from mcp_workflows.domain.access import Access, Denial
from mcp_workflows.domain.backend import AgentTask, Capabilities, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import first_of, to_the_end

_AUTH_REQUIRED = -32000
_STOP_CAUSES = {"max_tokens": Cause.TRUNCATED, "max_turn_requests": Cause.TURNS, "refusal": Cause.REFUSED}
# What agents call the mode in which they ask before they change anything, the strictest first.
_ASKING_MODES = ("read-only", "approve", "manual", "default")


class AcpAgent(CodingAgent):
    """The protocol has no message in the middle of a prompt, and lets an agent write without saying so."""

    @property
    def traits(self) -> Traits:
        return KNOWN.get(self.name, UNKNOWN)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(forks=self.traits.forks)

    def added_kinds(self, task: AgentTask) -> frozenset[ToolKind]:
        if self.traits.reads_only_workspace and task.scope.read_paths:
            return frozenset({"web", "read"})
        return super().added_kinds(task)

    async def converse(self, attempt: Attempt) -> str:
        launch = self.traits.launch(attempt)
        program = await attempt.start(launch.arguments, launch.variables, launch.wrapper)
        # It takes most of a second to import.
        await anyio.to_thread.run_sync(import_module, "acp", abandon_on_cancel=True)
        return await _Session(attempt, program, self.traits).run()


class _Session:
    def __init__(self, attempt: Attempt, program: Program, traits: Traits) -> None:
        from acp.connection import Connection

        self._attempt, self._program, self._traits = attempt, program, traits
        self._task, self._name = attempt.task, attempt.agent.name
        self._history = attempt.history
        self._id = ""
        # Until the prompt, updates only tell the conversation so far again.
        self._turn: Turn | None = None
        self._in_order = anyio.Lock(fast_acquire=True)
        # An error from outside a request, which ends the request that is waited for.
        self._error: Exception | None = None
        self._failed = anyio.Event()
        self._connection = Connection(self._handle, program)
        attempt.cleanup.push_async_callback(lambda: to_the_end(self._connection.close()))
        program.on_error_line = self._read_log

    async def run(self) -> str:
        from acp import PROTOCOL_VERSION

        identity = {"name": "mcp-workflows", "version": "1"}
        agent = await self._call(
            "initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={}, clientInfo=identity
        )
        reopen = _way_to_reopen(agent.get("agentCapabilities") or {})
        session = await self._open(reopen)
        await self._make_it_ask(session)
        model = await self._choose_model(session)
        await self._choose_effort(session)

        # The heading also keeps a prompt that starts with a slash from being a command.
        text = self._attempt.prompt(with_schema=True, heading="Task:\n")
        if not self._history.session:
            text = f"{self._attempt.instructions}\n\n{text}"
        turn = self._turn = Turn(self._attempt, self._traits, self._id if reopen else None, model, text)
        self._attempt.progress.started()
        response: Message = {}
        try:
            response = await self._call(
                "session/prompt", sessionId=self._id, prompt=[{"type": "text", "text": text}]
            )
        except BaseException:
            await to_the_end(self._cancel())
            raise
        finally:
            self._turn = None
            answer = turn.end(response)
        if (reason := response.get("stopReason")) != "end_turn":
            cause = _STOP_CAUSES.get(reason or "", Cause.PROVIDER)
            raise failure(self._name, f"it stopped with {reason}", cause=cause)
        turn.checkpoint()
        if (lent := self._attempt.lent) and not lent.listed:
            setting = f"trust for this folder in {self._name}, so that it loads MCP servers"
            self._attempt.link.denied(Denial(f"use the tools {', '.join(lent.names)}", setting))
        return answer

    async def _cancel(self) -> None:
        """Or it may send its model another request while it is being ended."""
        await self._program.send(
            {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self._id}}
        )

    async def _open(self, reopen: str | None) -> Message:
        lent = self._attempt.lent
        servers = (
            [{"name": SERVER_NAME, "command": lent.command, "args": lent.arguments, "env": []}]
            if lent
            else []
        )
        options = {"cwd": str(self._task.scope.directory), "mcpServers": servers}
        session: Message
        if reopen and (saved := self._history.session):
            self._id = saved["session"]
            try:
                session = await self._call(reopen, sessionId=self._id, **options)
            except CallFailure as error:
                # The protocol has no error for a session that is unknown.
                if error.cause in (Cause.PROVIDER, Cause.OVERLOADED):
                    raise SessionLost(error.cause, error.message) from None
                raise
        else:
            self._history.forget_session()
            session = await self._call("session/new", **options)
        self._id = session.get("sessionId", self._id)
        return session

    async def _make_it_ask(self, session: Message) -> None:
        if self._task.scope.access is Access.FULL:
            return
        if option := _option(session, "mode"):
            if mode := next((mode for mode in _ASKING_MODES if mode in _values(option)), None):
                await self._set(session, option, mode)
        elif modes := session.get("modes"):
            offered = [mode["id"] for mode in modes["availableModes"]]
            if mode := next((mode for mode in _ASKING_MODES if mode in offered), None):
                await self._call("session/set_mode", sessionId=self._id, modeId=mode)

    async def _choose_model(self, session: Message) -> str | None:
        wanted, option = self._attempt.agent.model, _option(session, "model")
        if not wanted:
            current = (
                option["currentValue"] if option else (session.get("models") or {}).get("currentModelId")
            )
            return current or None
        if option:
            await self._set(session, option, wanted)
        elif session.get("models"):
            await self._call("session/set_model", sessionId=self._id, modelId=wanted)
        else:
            message = f"{self._name} offers no choice of model. Use acp:{self._name} without {wanted!r}."
            raise CallFailure(Cause.PROVIDER, message)
        return wanted

    async def _choose_effort(self, session: Message) -> None:
        option = _option(session, "thought_level") or {}
        if level := self._attempt.nearest_effort(_values(option)):
            await self._set(session, option, level)

    async def _set(self, session: Message, option: Message, value: str) -> None:
        # The answer lists the options anew: efforts differ by model.
        session |= await self._call(
            "session/set_config_option", sessionId=self._id, configId=option["id"], value=value
        )

    async def _call(self, method: str, **params: Any) -> Message:
        from acp import RequestError

        outcome: list[Any] = []

        async def request() -> None:
            try:
                outcome.append(await self._connection.send_request(method, params))
            except (RequestError, ConnectionError) as error:
                outcome.append(error)
            # Updates that came before the answer are taken first.
            async with self._in_order:
                pass

        await first_of(request, self._failed.wait)
        if self._error:
            raise self._error
        match outcome[0]:
            case RequestError() as error:
                text = f"{error} {json.dumps(error.data)}" if error.data else str(error)
                cause = Cause.AUTH if error.code == _AUTH_REQUIRED else None
                raise failure(self._name, text, status=error.code, cause=cause)
            case ConnectionError():
                raise failure(self._name, await self._program.last_words())
        return outcome[0] or {}

    def _read_log(self, line: str) -> None:
        pattern = self._traits.logged_error
        if pattern and (match := re.search(pattern, line)):
            error = failure(self._name, match[1])
            if error.cause in (Cause.QUOTA, Cause.THROTTLED, Cause.OVERLOADED):
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._failed.set()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Message | None:
        from acp import RequestError

        if method not in ("session/update", "session/request_permission"):
            if is_notification:
                return None
            raise RequestError.method_not_found(method)
        async with self._in_order:
            if self._turn and not self._error:
                try:
                    if method == "session/request_permission":
                        return {"outcome": await self._turn.permit(params["toolCall"], params["options"])}
                    await self._turn.update(params["update"])
                except Exception as error:  # the connection would only log it
                    await self._cancel()
                    self._fail(error)
        return {"outcome": {"outcome": "cancelled"}}


def _way_to_reopen(abilities: Message) -> str | None:
    # A copy is best, as the checkpoint then stays as it is.
    for way in ("fork", "resume"):
        if (abilities.get("sessionCapabilities") or {}).get(way) is not None:
            return f"session/{way}"
    return "session/load" if abilities.get("loadSession") else None


def _option(session: Message, category: str) -> Message | None:
    return next(
        (each for each in session.get("configOptions") or () if each.get("category") == category), None
    )


def _values(option: Message) -> list[str]:
    return [
        choice["value"] for group in option.get("options", ()) for choice in group.get("options", [group])
    ]
