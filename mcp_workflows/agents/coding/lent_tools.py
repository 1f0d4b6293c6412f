"""Our own tools and the user's MCP servers', offered to a program as one MCP server.

A program's shell is not confined, or only as far as its user's rules leave it so. Commands that come
through here are confined exactly like those of our own tool loop.
"""

import base64
import secrets
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from hashlib import blake2s
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import SocketAttribute, SocketStream, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_workflows.agents.coding.program import GONE, Message, encode, lines, message_in
from mcp_workflows.agents.tools.tool import ToolAnswer
from mcp_workflows.agents.tools.toolbox import Toolbox
from mcp_workflows.domain.tasks import task_group

SERVER_NAME = "confined"
_STDIO_BRIDGE = Path(__file__).with_name("stdio_bridge.py")
_PROTOCOL = "2025-06-18"
# Providers take 63 characters or more, and a program puts up to this before a name.
_NAME_CHARS = 63 - len(f"mcp__{SERVER_NAME}__")

# Is entered around each call. It gets the tool's name, its arguments and whether it can change anything.
AroundCall = Callable[[str, dict[str, Any], bool], AbstractAsyncContextManager[None]]


class LentTools:
    """The MCP server to give a program. It answers only a process that can read the secret."""

    def __init__(self, toolbox: Toolbox, around_call: AroundCall, port: int, scratch: Path) -> None:
        self._toolbox, self._around_call = toolbox, around_call
        self._specs = {_shortened(spec.name): spec for spec in toolbox.specs}
        self._secret = secrets.token_hex().encode()
        (scratch / "secret").write_bytes(self._secret)
        self.command = sys.executable
        self.arguments = ["-I", "-S", str(_STDIO_BRIDGE), str(port), str(scratch / "secret")]
        self.names = tuple(self._specs)
        # Whether the program has asked what they are.
        self.listed = False

    async def serve(self, stream: SocketStream, tasks: TaskGroup) -> None:
        received, sending = BufferedByteReceiveStream(stream), anyio.Lock()

        async def answer(request: Message) -> None:
            reply = encode({"jsonrpc": "2.0", "id": request["id"], **await self._outcome(request)})
            with suppress(*GONE):
                async with sending:
                    await stream.send(reply)

        async with stream:
            with suppress(anyio.IncompleteRead, *GONE):
                if secrets.compare_digest(await received.receive_exactly(len(self._secret)), self._secret):
                    async for line in lines(received):
                        if (request := message_in(line)) and "id" in request:
                            tasks.start_soon(answer, request)

    async def _outcome(self, request: Message) -> Message:
        result: Message
        match request.get("method"):
            case "initialize":
                identity = {"name": SERVER_NAME, "version": "1"}
                result = {"protocolVersion": _PROTOCOL, "capabilities": {"tools": {}}, "serverInfo": identity}
            case "ping":
                result = {}
            case "tools/list":
                self.listed = True
                tools = [
                    {"name": name, "description": spec.description, "inputSchema": spec.parameters}
                    for name, spec in self._specs.items()
                ]
                result = {"tools": tools}
            case "tools/call":
                result = _result(
                    await self._call(request["params"]["name"], request["params"].get("arguments") or {})
                )
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}
        return {"result": result}

    async def _call(self, name: str, arguments: dict[str, Any]) -> ToolAnswer:
        name = self._specs[name].name if name in self._specs else name
        async with self._around_call(name, arguments, not self._toolbox.is_read_only(name)):
            return await self._toolbox.answer(name, arguments)


@asynccontextmanager
async def lend(toolbox: Toolbox, scratch: Path, around_call: AroundCall) -> AsyncIterator[LentTools | None]:
    """None if there are no tools. A call that fails ends the block, and its end stops all calls."""
    if not toolbox.specs:
        yield None
        return
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, task_group() as tasks:
        lent = LentTools(toolbox, around_call, listener.extra(SocketAttribute.local_port), scratch)
        # A program that lost its tools while it was being ended would tell its model so, in a paid request.
        serving = anyio.CancelScope(shield=True)

        async def serve() -> None:
            with serving:
                await listener.serve(lambda stream: lent.serve(stream, tasks))

        tasks.start_soon(serve)
        try:
            yield lent
        finally:
            serving.cancel()
        tasks.cancel_scope.cancel()


def _shortened(name: str) -> str:
    if len(name) <= _NAME_CHARS:
        return name
    return f"{name[: _NAME_CHARS - 7]}_{blake2s(name.encode(), digest_size=3).hexdigest()}"


def _result(answer: ToolAnswer) -> Message:
    images = [
        {"type": "image", "data": base64.b64encode(image.data).decode(), "mimeType": image.media_type}
        for image in answer.images
    ]
    return {"content": [{"type": "text", "text": answer.text}, *images], "isError": answer.failed}
