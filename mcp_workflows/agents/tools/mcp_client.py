"""A connection to one of the user's MCP servers. It is imported late, as the SDK is slow to load."""

import hashlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp_types as types
from mcp.client import Client, Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from mcp_workflows.agents.tools.mcp_answers import as_answer
from mcp_workflows.agents.tools.mcp_schemas import ToolSchema
from mcp_workflows.agents.tools.tool import SLOW_THREADS, Context, Tool, ToolAnswer
from mcp_workflows.config.references import filled_in, referenced_variables
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.mcp import plain_name, tool_prefix
from mcp_workflows.domain.tasks import first_of, task_group
from mcp_workflows.domain.text import head_and_tail, one_line, printable, well_formed
from mcp_workflows.workspace.programs import INSIDE_AGENT, find_program, with_safe_search

# `npx` and `uvx` may first have to download the server.
START_SECONDS = 60.0

_SUPERVISOR = Path(__file__).parent.with_name("coding") / "supervisor.py"
# Beyond the SDK's own few, such as HOME. A server gets no key that its entry does not name.
_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
    *("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_NO_OAUTH = "Give it a token in headers; signing in with OAuth is not supported"
_NAME_CHARS = 64
_DESCRIPTION_CHARS = 4000
_LAST_WORDS_BYTES = 800
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class McpTool(Tool):
    """The server has its own schema, and checks the arguments itself."""

    input_schema: ToolSchema = field(kw_only=True)

    def schema(self) -> dict[str, Any]:
        return self.input_schema.offered

    def checked(self, arguments: object) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise Refusal("The arguments must be a JSON object.")
        return self.input_schema.for_server(arguments)


class _HttpRefusal:
    """What HTTP said to one request. The SDK's errors leave that out."""

    def __init__(self) -> None:
        self.status, self.words = 0, ""
        # Set if no reply can follow.
        self.is_final = anyio.Event()


# The SDK sends each request in the context of its caller.
_refusal_of_request = ContextVar[_HttpRefusal | None]("refusal_of_request", default=None)


class McpConnection:
    """One start of one server, or one session with it. It lasts as long as `hold` runs.

    `current` gives the connection that takes over once the server has forgotten this one's session.
    """

    def __init__(
        self, name: str, entry: McpServer, directory: Path, current: Callable[[], Awaitable["McpConnection"]]
    ) -> None:
        self._name, self._entry, self._directory, self._current = name, entry, directory, current
        self.tools: list[Tool] = []
        # For each tool that no model could take, by its name: why it is not offered.
        self.left_out: dict[str, str] = {}
        # The entry's `read_tools` that the server does not have.
        self.unknown_read_tools: list[str] = []
        self.instructions = ""
        self.started = False
        # Why it did not start, or has ended.
        self.problem: str | None = None
        # Set once it has started or has a problem.
        self.settled = anyio.Event()
        self._ended = anyio.Event()
        self._errors: IO[str] | None = None
        self._http_refusal = ""
        self.expired = False
        self._open_requests = 0
        self._uses_sse = self._tools_changed = self._misses_changes = False
        self._listing = anyio.Lock()

    async def hold(self) -> None:
        try:
            with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as self._errors:
                try:
                    await self._serve()
                except Exception as error:
                    self._end(_reason(error))
        finally:
            self._errors = None
            self._end("the run has ended")

    async def _serve(self) -> None:
        with anyio.move_on_after(START_SECONDS) as starting:
            async with (
                self._transport() as transport,
                # A result that misses its own output schema is still of use to a model.
                Client(
                    transport, validate_tool_results=False, cache=None, message_handler=self._notice
                ) as self._client,
                task_group() as tasks,
            ):
                tools = self._client.server_capabilities.tools
                if tools and tools.list_changed and self._client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    self._misses_changes = True
                    tasks.start_soon(self._listen)
                await self._read_tools()
                starting.deadline = float("inf")
                self.started = True
                self.settled.set()
                await self._ended.wait()
                tasks.cancel_scope.cancel()
        self._end(f"it did not answer within {START_SECONDS:g} s")

    async def _notice(self, message: object) -> None:
        self._tools_changed |= isinstance(message, types.ToolListChangedNotification)

    async def _listen(self) -> None:
        """From 2026-07-28 on, a server tells of changes only when asked to."""
        with suppress(MCPError, SubscriptionLost):
            async with self._client.listen(tools_list_changed=True) as changes:
                self._misses_changes, self._tools_changed = False, True
                async for _ in changes:
                    self._tools_changed = True
        self._misses_changes = True

    async def refresh(self) -> None:
        """Lists the tools again if they may have changed. Raises `CallFailure`."""
        async with self._listing:
            if self.problem or self.expired or not (self._tools_changed or self._misses_changes):
                return
            self._tools_changed, listed = False, False
            try:
                listed = await self._request(self._read_tools, START_SECONDS, _HttpRefusal())
            except (MCPError, TimeoutError, ValidationError) as error:
                problem = f"The MCP server {self._name} did not list its changed tools: {_reason(error)}"
                raise CallFailure(Cause.MCP, self._masked(problem)) from None
            finally:
                self._tools_changed |= not listed

    async def _request(
        self, send: Callable[[], Awaitable[None]], seconds: float, refusal: _HttpRefusal
    ) -> bool:
        """False if the session has expired or the server is lost. Raises `MCPError` and `TimeoutError`."""
        answered = False

        async def ask() -> None:
            nonlocal answered
            _refusal_of_request.set(refusal)
            await send()
            answered = True

        self._open_requests += 1
        try:
            with anyio.fail_after(seconds):
                if not (self.problem or self.expired):
                    await first_of(ask, self._ended.wait, refusal.is_final.wait)
            if refusal.is_final.is_set():
                kind = SessionNotFoundError if refusal.status == 404 else MCPError
                raise kind(types.INTERNAL_ERROR, "The request was refused.")
        except SessionNotFoundError:
            self.expired = True
        except ConnectionClosedError as error:
            self._end(_reason(error))
        finally:
            self._open_requests -= 1
            # Answers that are on their way still arrive in the old session.
            if self.expired and not self._open_requests:
                self._end("its session expired")
        return answered

    def _end(self, reason: str) -> None:
        if self.problem is None:
            words = self._masked(f"{self._http_refusal or reason.rstrip('.')}. {self._last_words()}".strip())
            verb = "was lost" if self.started else "could not be started"
            self.problem = f"The MCP server {self._name} {verb}: {words}"
            self.problem += "" if self.started else f" Check [mcp_servers.{self._name}] in config.toml."
        self.settled.set()
        self._ended.set()

    def _masked(self, words: str) -> str:
        entry = self._entry
        values = [os.environ.get(name, "") for name in referenced_variables(entry)]
        values += [*entry.env.values(), *entry.headers.values(), urlsplit(entry.url or "").query]
        for secret in (value for value in values if len(value) >= _SHORTEST_SECRET):
            words = words.replace(secret, "***")
        return words

    def _last_words(self) -> str:
        if self._errors is None:
            return ""
        self._errors.seek(max(os.fstat(self._errors.fileno()).st_size - _LAST_WORDS_BYTES, 0))
        words = " ".join(printable(self._errors.read()).split())
        return words and f'Its last words were: "{words}".'

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Transport]:
        entry = self._entry
        if bool(entry.command) == bool(entry.url):
            raise Refusal("it needs either a command or a url")
        async with AsyncExitStack() as stack:
            if entry.url:
                url = filled_in(entry.url)
                headers = {name: filled_in(value) for name, value in entry.headers.items()}
                self._uses_sse = urlsplit(url).path.rstrip("/").endswith("/sse")
                if self._uses_sse:
                    yield sse_client(url, headers, httpx_client_factory=self._http_client)
                else:
                    http = await stack.enter_async_context(self._http_client(headers))
                    yield streamable_http_client(url, http_client=http, max_sse_event_size=None)
            else:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mcp-workflows-"))
                yield stdio_client(self._program(folder), self._errors)  # type: ignore[arg-type]

    def _http_client(
        self, headers: dict[str, str] | None = None, timeout: object = None, auth: object = None
    ) -> httpx2.AsyncClient:
        # Starting and each call have deadlines of their own.
        return httpx2.AsyncClient(
            headers=headers, timeout=None, event_hooks={"response": [self._note_status]}
        )

    def _program(self, folder: str) -> StdioServerParameters:
        entry = self._entry
        variables = {name: os.environ[name] for name in ("PATH", *_INHERITED) if name in os.environ}
        variables |= {name: filled_in(value) for name, value in entry.env.items()}
        command = os.path.expanduser(filled_in(entry.command or ""))  # noqa: PTH111 - keeps an unknown `~user`
        is_path = os.sep in command or "/" in command
        program = find_program(str(self._directory / command) if is_path else command, variables)
        if program is None:
            raise Refusal(f"the program {entry.command} was not found{'' if is_path else ' on PATH'}")
        # The SDK alone would leave a server's children, and all of it if this process were killed.
        return StdioServerParameters(
            command=sys.executable,
            args=["-I", str(_SUPERVISOR), folder, program, *map(filled_in, entry.args)],
            env=with_safe_search(variables) | {INSIDE_AGENT: "1"},
            cwd=self._directory,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        status = response.status_code
        words = f"it answered HTTP {status} {response.reason_phrase}"
        if not self.started:
            if status in (401, 403):
                self._end(f"{words}. {_NO_OAUTH}")
            self._http_refusal = words if response.is_error else ""
        elif response.is_error and (refusal := _refusal_of_request.get()):
            challenge = one_line(response.headers.get("www-authenticate", ""), 200)
            refusal.status, refusal.words = status, f"{words} ({challenge})" if challenge else words
            if self._uses_sse:
                # Over SSE, an error status would make the SDK close the connection that other calls share.
                response.status_code = 202
                refusal.is_final.set()

    async def _read_tools(self) -> None:
        tools: dict[str, types.Tool] = {}
        cursor: str | None = None
        used: set[str] = set()
        while self._client.server_capabilities.tools is not None:
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                # An empty cursor leads to a further page, but some servers mean the end by it.
                if cursor == "" and error.code == types.INVALID_PARAMS:
                    break
                raise
            before = len(tools)
            tools |= {tool.name: tool for tool in page.tools}
            # Other servers answer an empty cursor with the first page again.
            if (cursor := page.next_cursor) is None or (cursor in used and len(tools) == before):
                break
            used.add(cursor)
        self.tools = self._offered(tools, self._client.instructions)

    def _offered(self, listed: dict[str, types.Tool], instructions: str | None) -> list[Tool]:
        self.left_out = {}
        tools: dict[str, Tool] = {}
        unknown = dict.fromkeys(self._entry.read_tools)
        # Sorted, so that the prompt's cached start is the same in every run.
        for own_name, tool in sorted(listed.items()):
            name = f"{tool_prefix(self._name)}__{plain_name(own_name)}"
            if len(name) > _NAME_CHARS or name in tools:
                name = f"{name[: _NAME_CHARS - 7]}_{hashlib.sha256(own_name.encode()).hexdigest()[:6]}"
            listed_as = {own_name, name} & set(self._entry.read_tools)
            unknown = {each: None for each in unknown if each not in listed_as}
            only_reads = listed_as or (tool.annotations and tool.annotations.read_only_hint)
            try:
                schema = ToolSchema(tool.input_schema)
            except Refusal as refusal:
                self.left_out[name] = one_line(str(refusal), 200)
                continue
            tools[name] = McpTool(
                name,
                head_and_tail(well_formed(tool.description or tool.title or own_name), _DESCRIPTION_CHARS),
                {},
                partial(self._call, own_name),
                effect="read" if only_reads else "outside",
                has_deadline=True,
                input_schema=schema,
            )
        self.unknown_read_tools = list(unknown)
        self.instructions = head_and_tail(well_formed(instructions or "").strip(), _DESCRIPTION_CHARS)
        return list(tools.values())

    async def _call(self, tool: str, context: Context, /, **arguments: Any) -> ToolAnswer:
        connection = await self._current() if self.expired else self
        result = await connection._send(tool, arguments, context)
        if result is None:
            # A server runs no request of a session that it does not know, so none is run twice.
            result = await (await self._current())._send(tool, arguments, context)
            if result is None:
                raise CallFailure(Cause.MCP, f"The MCP server {self._name} forgot a new session at once.")
            context.warn(f"A session with the MCP server {self._name} expired, with any state that it held.")
        return await SLOW_THREADS.run(partial(as_answer, result, context.scope.scratch))

    async def _send(
        self, tool: str, arguments: dict[str, Any], context: Context
    ) -> types.CallToolResult | None:
        """None if the server did not run the request, because the session has expired."""
        if self.expired:
            return None
        refusal, seconds = _HttpRefusal(), context.scope.command_timeout
        results: list[types.CallToolResult] = []

        async def call() -> None:
            results.append(await self._client.call_tool(tool, arguments))

        try:
            if await self._request(call, seconds, refusal):
                return results[0]
        except TimeoutError:
            problem = f"The MCP server {self._name} did not answer a call of {tool} within {seconds:g} s."
            context.doubt(problem)
            raise Refusal(f"{problem} It may still have acted on it.") from None
        except MCPError as error:
            problem = f"The MCP server {self._name} failed a call of {tool}"
            problem += self._masked(f": {refusal.words}") if refusal.status else ""
            if refusal.status == 401:
                # The agent's next call would fare no better, and a resume with a new token can go on from
                # here.
                raise CallFailure(Cause.MCP, f"{problem}. {_NO_OAUTH}.") from None
            # Bad arguments are the agent's to mend. Anything else may be an outage behind a proxy.
            if error.code != types.INVALID_PARAMS:
                context.doubt(f"{problem}. The agent was told why.")
            raise Refusal(f"{problem}: {_reason(error)}") from None
        if self.expired and refusal.status == 404:
            return None
        raise CallFailure(Cause.MCP, self.problem or "")


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return "it exited or closed the connection"
    return one_line(str(error), 1000) or type(error).__name__
