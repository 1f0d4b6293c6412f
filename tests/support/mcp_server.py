"""A real MCP server, made with the SDK, that stands for one of a team's own.

Usage: mcp_server.py FOLDER [http|sse]. It notes its starts and its writes in FOLDER. Over HTTP it prints
its port, and wants the header `Authorization: Bearer team-token`.
"""

import io
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

TOKEN = "team-token"


def stdio_entry(folder, **more):
    return {"command": sys.executable, "args": [__file__, str(folder)], **more}


@contextmanager
def over_http(folder, transport="http"):
    """Yields the server's entry and its process."""
    command = [sys.executable, __file__, str(folder), transport]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            path = "sse" if transport == "sse" else "mcp"
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/{path}"
            yield {"url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}, process
        finally:
            process.kill()


def noted(folder, name):
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


def _build(folder):
    import anyio
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.shared.exceptions import MCPError
    from mcp_types import ToolAnnotations

    server = MCPServer("tracker", instructions="Tickets are numbered from 1.", log_level="ERROR")
    reading = server.tool(annotations=ToolAnnotations(read_only_hint=True))

    def note(name, line):
        with (folder / name).open("a") as file:
            print(line, file=file)

    @reading
    def get_ticket(number: int) -> str:
        """Get a ticket's title."""
        tickets = ["The lamp is out", *noted(folder, "tickets")]
        if number > len(tickets):
            raise ToolError(f"There is no ticket {number}.")
        return tickets[number - 1]

    @server.tool()
    def file_ticket(context: str) -> str:
        note("tickets", context)
        return "Filed."

    @server.tool(name="count.tickets")
    def count_tickets() -> int:
        return 1 + len(noted(folder, "tickets"))

    @reading
    def screenshot():
        from PIL import Image as Pillow

        Pillow.new("RGB", (4000, 1000), "red").save(data := io.BytesIO(), "PNG")
        return ["The page:", Image(data=data.getvalue(), format="png")]

    @reading
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @reading
    async def misbehave(how: str, context: Context) -> str:
        if how == "grow":
            server.add_tool(count_tickets, name="grown", annotations=ToolAnnotations(read_only_hint=True))
            await context.notify_tools_changed()
            return "Grown."
        if how == "die":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        if how == "break":
            raise MCPError(-32603, "Bad gateway")
        if how == "hang":
            await anyio.sleep_forever()
        if how == "flood":
            return "\n".join(f"row {n}" for n in range(20_000))
        sleeper = [sys.executable, "-c", "import time; time.sleep(300)"]
        return str(subprocess.Popen(sleeper, start_new_session=True).pid)

    note("starts", os.getpid())
    return server


def _serve(server, transport):
    import uvicorn
    from starlette.responses import Response

    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        known = scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await (app if known else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    built = _build(Path(sys.argv[1]))
    _serve(built, sys.argv[2]) if sys.argv[2:] else built.run()
