"""Our own tools, offered to a program as an MCP server.

A program's shell is not confined, or only as far as its user's rules leave it so. Commands that come
through here are confined exactly like those of our own tool loop.
"""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_workflows.agents.coding.program import MAX_LINE_BYTES, Message, encode, next_message
from mcp_workflows.agents.tools.toolbox import Toolbox

SERVER_NAME = "confined"
_STDIO_BRIDGE = Path(__file__).with_name("stdio_bridge.py")
_PROTOCOL = "2025-06-18"


@dataclass(frozen=True)
class LentTools:
    """The MCP server to give the program."""

    command: str
    arguments: list[str]
    names: tuple[str, ...]
    # Set once the program has asked what they are.
    listed: asyncio.Event


@asynccontextmanager
async def lend(
    toolbox: Toolbox,
    scratch: Path,
    before_call: Callable[[], Awaitable[None]] | None,
    tasks: asyncio.TaskGroup,
) -> AsyncIterator[LentTools | None]:
    """Tool calls run in `tasks`, so that one that fails the call ends it. None if there are no tools."""
    if not toolbox.specs:
        yield None
        return
    secret = secrets.token_hex().encode()
    secret_file = scratch / "secret"
    secret_file.write_bytes(secret)
    running: list[asyncio.Task[None]] = []
    listed = asyncio.Event()

    async def answer(request: Message, writer: asyncio.StreamWriter) -> None:
        if request.get("method") == "tools/list":
            listed.set()
        if before_call and request.get("method") == "tools/call":
            await before_call()
        writer.write(encode({"jsonrpc": "2.0", "id": request["id"], **await _outcome(toolbox, request)}))

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                if secrets.compare_digest(await reader.readexactly(len(secret)), secret):
                    while (message := await next_message(reader)) is not None:
                        if "id" in message:
                            running.append(tasks.create_task(answer(message, writer)))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        running.append(tasks.create_task(serve(reader, writer)))

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=MAX_LINE_BYTES)
    try:
        port = server.sockets[0].getsockname()[1]
        arguments = ["-I", "-S", str(_STDIO_BRIDGE), str(port), str(secret_file)]
        yield LentTools(sys.executable, arguments, tuple(spec.name for spec in toolbox.specs), listed)
    finally:
        server.close()
        for task in running:
            task.cancel()


async def _outcome(toolbox: Toolbox, request: Message) -> dict[str, Any]:
    result: Message
    match request.get("method"):
        case "initialize":
            identity = {"name": SERVER_NAME, "version": "1"}
            result = {"protocolVersion": _PROTOCOL, "capabilities": {"tools": {}}, "serverInfo": identity}
        case "ping":
            result = {}
        case "tools/list":
            tools = [
                {"name": spec.name, "description": spec.description, "inputSchema": spec.parameters}
                for spec in toolbox.specs
            ]
            result = {"tools": tools}
        case "tools/call":
            text = await toolbox.call(request["params"]["name"], request["params"].get("arguments") or {})
            result = {"content": [{"type": "text", "text": text}]}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": result}
