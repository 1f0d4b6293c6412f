"""The real server in a process of its own, driven over stdio by the SDK's client.

    async with connect(Place(tmp_path), "legacy") as assistant:
        reply = await assistant.run("return await agent('hi')")
        assert reply.status == "completed"

Every reply is checked for its size, and all that the server writes to stdout for being protocol.
"""

import json
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.capabilities import SYSTEM_PATH, WINDOWS_VARIABLES

COMMAND = str(Path(sys.executable).with_name("mcp-workflows"))
MODES = ("legacy", "auto")

_HEAD = re.compile(r"(\w+) (wf_[0-9a-f]{12})\b")
_LAST_CALL = re.compile(r"(workflow(?:_status|_stop)?)\(([^()]*)\)$")
_ARGUMENT = re.compile(r'(\w+)=("[^"]*"|[^,]+)')


class Place:
    """A user's home folder, a project, and the environment that points at them."""

    def __init__(self, folder, **variables):
        self.user, self.project = folder.resolve() / "user", folder.resolve() / "project"
        self.home = self.user / "mcp-workflows"
        for path in (self.home, self.project):
            path.mkdir(parents=True, exist_ok=True)
        self.environment = {
            **WINDOWS_VARIABLES,
            "HOME": str(self.user),
            "USERPROFILE": str(self.user),
            "MCP_WORKFLOWS_HOME": str(self.home),
            "PATH": SYSTEM_PATH,
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            **variables,
        }

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def folder_of(self, run_id):
        return self.home / "runs" / run_id


class Reply(str):
    """A tool's text. Its properties hold the reply to the promised shape as they read it."""

    @property
    def status(self):
        return _HEAD.match(self)[1]

    @property
    def id(self):
        return _HEAD.match(self)[2]

    @property
    def next_call(self):
        tool, arguments = _LAST_CALL.search(self).groups()
        return tool, {name: json.loads(value) for name, value in _ARGUMENT.findall(arguments)}

    @property
    def body(self):
        return self.partition("\n")[2].rpartition("\n")[0]

    @property
    def result(self):
        assert "\nResult:\n" in self, self
        return json.loads(self.body.rpartition("\nResult:\n")[2])


class Assistant:
    def __init__(self, client, place, process, notices):
        self.client = client
        self.place = place
        self.process = process
        self.notices = notices

    async def _text(self, tool, arguments, *, error, progress=None):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        (content,) = result.content
        assert bool(result.is_error) == error, content.text
        assert len(content.text.encode()) <= 8192
        return content.text

    async def call(self, tool, progress=None, **arguments):
        reply = Reply(await self._text(tool, arguments, error=False, progress=progress))
        assert _LAST_CALL.search(reply), reply
        if tool == "workflow" or "run_id" in arguments:
            assert _HEAD.match(reply), reply
        return reply

    async def refused(self, tool, **arguments):
        return await self._text(tool, arguments, error=True)

    async def start(self, script=None, **arguments):
        return await self.call("workflow", **({"script": script} if script else {}), **arguments)

    async def status(self, run_id, **arguments):
        return await self.call("workflow_status", run_id=run_id, **arguments)

    async def steer(self, run_id, **arguments):
        return await self.call("workflow_stop", run_id=run_id, **arguments)

    async def finish(self, reply):
        with anyio.fail_after(90):
            while reply.status == "running":
                reply = await self.status(reply.id, wait_seconds=45)
        return reply

    async def run(self, script=None, **arguments):
        return await self.finish(await self.start(script, **{"wait": True, **arguments}))

    async def until(self, run_id, text):
        """The first status that shows `text`."""
        with anyio.fail_after(60):
            while text not in (reply := await self.status(run_id, wait_seconds=0.1)):
                assert reply.status in ("running", "paused"), reply
        return reply

    async def pages(self, **arguments):
        """A view's pages, found as an assistant finds them: by making the call that ends each."""
        reply = await self.call("workflow_status", **arguments)
        pages = [reply.body]
        while "offset" in reply.next_call[1]:
            reply = await self.call(reply.next_call[0], **reply.next_call[1])
            pages.append(reply.body)
        return pages

    async def read(self, uri):
        return (await self.client.read_resource(uri)).contents[0].text


@asynccontextmanager
async def connect(place, mode, *, cwd=None, command=COMMAND, **options):
    """`options` are the SDK client's, such as `sampling_callback`."""
    notices = []

    async def notice(message):
        notices.append(message)

    server = StdioServerParameters(command=command, env=place.environment, cwd=cwd or place.project)
    others = set(psutil.Process().children())
    with (place.user / "server.log").open("a+") as log:
        async with Client(stdio_client(server, log), mode=mode, message_handler=notice, **options) as client:
            assert (client.protocol_version >= "2026") == (mode == "auto")
            (process,) = set(psutil.Process().children()) - others
            yield Assistant(client, place, process, notices)
        log.seek(0)
        assert "Traceback" not in (said := log.read()), said
    assert not any(isinstance(message, Exception) for message in notices)
