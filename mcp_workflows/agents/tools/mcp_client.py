"""A connection to one of the user's MCP servers. This module alone among the tools imports the SDK."""

import base64
import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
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
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from mcp_workflows.agents.plain_schemas import plain_schema
from mcp_workflows.agents.tools.files import decoded, is_binary, replace_file
from mcp_workflows.agents.tools.images import Gallery
from mcp_workflows.agents.tools.tool import PAGE_CHARS, SLOW_THREADS, Context, Tool, ToolAnswer
from mcp_workflows.config.references import filled_in, referenced_variables
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.mcp import plain_name, tool_prefix
from mcp_workflows.domain.tasks import first_of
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
_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_NAME_CHARS = 64
_DESCRIPTION_CHARS = 4000
_LAST_WORDS_BYTES = 800
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class McpTool(Tool):
    """The server has its own schema, and checks the arguments itself."""

    input_schema: dict[str, Any] | None = None

    def schema(self) -> dict[str, Any]:
        return _as_plain_object(self.input_schema or {})

    def checked(self, arguments: object) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise Refusal("The arguments must be a JSON object.")
        return arguments


class McpConnection:
    """One start of one server. It lasts as long as `hold` runs, and its processes no longer."""

    def __init__(self, name: str, entry: McpServer, directory: Path) -> None:
        self._name, self._entry, self._directory = name, entry, directory
        self.tools: list[Tool] = []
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
                Client(transport, validate_tool_results=False, cache=None) as self._client,
            ):
                self.tools = self._offered(await self._list_tools(), self._client.instructions)
                starting.deadline = float("inf")
                self.started = True
                self.settled.set()
                await self._ended.wait()
        self._end(f"it did not answer within {START_SECONDS:g} s")

    def _end(self, reason: str) -> None:
        if self.problem is None:
            words = f"{self._http_refusal or reason.rstrip('.')}. {self._last_words()}".strip()
            for secret in self._secrets():
                words = words.replace(secret, "***")
            verb = "was lost" if self.started else "could not be started"
            self.problem = f"The MCP server {self._name} {verb}: {words}"
            self.problem += "" if self.started else f" Check [mcp_servers.{self._name}] in config.toml."
        self.settled.set()
        self._ended.set()

    def _secrets(self) -> list[str]:
        entry = self._entry
        values = [os.environ.get(name, "") for name in referenced_variables(entry)]
        values += [*entry.env.values(), *entry.headers.values(), urlsplit(entry.url or "").query]
        return [value for value in values if len(value) >= _SHORTEST_SECRET]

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
                if urlsplit(url).path.rstrip("/").endswith("/sse"):
                    yield sse_client(url, headers, timeout=START_SECONDS, sse_read_timeout=24 * 3600)
                else:
                    # Starting and each call have deadlines of their own.
                    http = httpx2.AsyncClient(
                        headers=headers, timeout=None, event_hooks={"response": [self._note_status]}
                    )
                    await stack.enter_async_context(http)
                    yield streamable_http_client(url, http_client=http, max_sse_event_size=None)
            else:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mcp-workflows-"))
                yield stdio_client(self._program(folder), self._errors)  # type: ignore[arg-type]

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
        """The SDK's errors leave the status out."""
        if response.request.method == "POST":
            status = response.status_code
            words = f"it answered HTTP {status} {response.reason_phrase}"
            if status in (401, 403):
                self._end(f"{words}. Give it a token in headers; signing in with OAuth is not supported")
            self._http_refusal = words if response.is_error and not self.started else ""

    async def _list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    def _offered(self, listed: list[types.Tool], instructions: str | None) -> list[Tool]:
        tools: dict[str, Tool] = {}
        unknown = dict.fromkeys(self._entry.read_tools)
        # Sorted, so that the prompt's cached start is the same in every run.
        for own_name, tool in sorted({tool.name: tool for tool in listed}.items()):
            name = f"{tool_prefix(self._name)}__{plain_name(own_name)}"
            if len(name) > _NAME_CHARS or name in tools:
                name = f"{name[: _NAME_CHARS - 7]}_{hashlib.sha256(own_name.encode()).hexdigest()[:6]}"
            listed_as = {own_name, name} & set(self._entry.read_tools)
            unknown = {each: None for each in unknown if each not in listed_as}
            only_reads = listed_as or (tool.annotations and tool.annotations.read_only_hint)
            tools[name] = McpTool(
                name,
                head_and_tail(well_formed(tool.description or tool.title or own_name), _DESCRIPTION_CHARS),
                {},
                partial(self._call, own_name),
                effect="read" if only_reads else "outside",
                has_deadline=True,
                input_schema=tool.input_schema,
            )
        self.unknown_read_tools = list(unknown)
        self.instructions = head_and_tail(well_formed(instructions or "").strip(), _DESCRIPTION_CHARS)
        return list(tools.values())

    async def _call(self, tool: str, context: Context, /, **arguments: Any) -> ToolAnswer:
        results: list[types.CallToolResult] = []

        async def ask() -> None:
            try:
                results.append(await self._client.call_tool(tool, arguments))
            except (ConnectionClosedError, SessionNotFoundError) as error:
                self._end(_reason(error))

        seconds = context.scope.command_timeout
        try:
            with anyio.fail_after(seconds):
                if self.problem is None:
                    await first_of(ask, self._ended.wait)
        except TimeoutError:
            problem = f"The MCP server {self._name} did not answer a call of {tool} within {seconds:g} s."
            context.warn(problem)
            raise Refusal(f"{problem} It may still have acted on it.") from None
        except MCPError as error:
            problem = f"The MCP server {self._name} failed a call of {tool}"
            # Bad arguments are the agent's to mend. Anything else may be an outage behind a proxy.
            if error.code != types.INVALID_PARAMS:
                context.warn(f"{problem}. The agent was told why.")
            raise Refusal(f"{problem}: {_reason(error)}") from None
        if not results:
            raise CallFailure(Cause.MCP, self.problem or "")
        return await SLOW_THREADS.run(partial(_as_answer, results[0], context.scope.scratch))


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return "it exited or closed the connection"
    return one_line(str(error), 1000) or type(error).__name__


def _as_plain_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers reject a whole request if one tool's schema has alternatives at its top."""
    if any("$ref" in part for part in _parts(schema, *_COMBINATIONS)):
        schema = plain_schema(schema)
    plain = {key: value for key, value in schema.items() if key not in (*_COMBINATIONS, "$schema")}
    properties: dict[str, Any] = {}
    for part in _parts(schema, *_COMBINATIONS):
        properties |= part.get("properties") or {}
    if required := [name for part in _parts(schema, "allOf") for name in part.get("required") or ()]:
        plain["required"] = list(dict.fromkeys(required))
    return plain | {"type": "object", "properties": properties}


def _parts(schema: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    return [*(part for key in keys for part in schema.get(key, ()) if isinstance(part, dict)), schema]


def _as_answer(result: types.CallToolResult, scratch: Path | None) -> ToolAnswer:
    gallery = Gallery()
    parts = [_as_text(block, gallery) for block in result.content]
    value = result.structured_content
    # Most servers send the same as text too, but some send only a sentence about it.
    if value is not None and not (parts and _words(value) <= _words(parts)):
        parts.append(json.dumps(value, ensure_ascii=False))
    whole = well_formed("\n".join(parts)) or "[No output.]"
    text = head_and_tail(whole, PAGE_CHARS)
    if text != whole and scratch:
        # Named by its content, so that the same result gives the same answer on a resume.
        saved = scratch / f"mcp-{hashlib.sha256(whole.encode()).hexdigest()[:16]}.txt"
        replace_file(saved, whole.encode(), None)
        text += f"\n[The answer was cut. All of it is in {saved}]"
    elif text != whole:
        text += "\n[The answer was cut. Ask for less at once.]"
    return ToolAnswer("Error: " * result.is_error + text, tuple(gallery.images), failed=result.is_error)


def _words(value: Any) -> set[str]:
    """Of all that a JSON value holds, but for its keys."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict | list):
        return set[str]().union(*map(_words, value.values() if isinstance(value, dict) else value))
    return set() if value is None else set(re.findall(r"\w+", str(value).casefold()))


def _as_text(block: types.ContentBlock, gallery: Gallery) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return gallery.add(base64.b64decode(block.data))
        case types.ResourceLink():
            return f"[A link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            data = base64.b64decode(blob.blob)
            if (blob.mime_type or "").startswith("image/") and is_binary(data):
                return gallery.add(data)
            if not (is_binary(data) or data.startswith(b"%PDF-")):
                return f"[{blob.uri}]\n{decoded(data)}"
            return f"[{blob.uri} was left out: it is {blob.mime_type or 'binary data'}.]"
    return f"[Content of the type {block.type} was left out: a model here takes only text and images.]"
