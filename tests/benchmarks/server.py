"""The real server in a new home, spoken to in bare JSON-RPC so that no client's cost is in the figures."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

CONFIG = """concurrency = 64
max_agent_calls = 100000
max_turns = 300
max_wait_seconds = 600
budget_usd = "off"
"""
MOCK = {"MCP_WORKFLOWS_MODEL": "mock"}
_IDLE_SECONDS = 0.3


@dataclass(frozen=True)
class Reply:
    text: str
    sent_at: float
    seconds: float

    @property
    def run_id(self):
        return re.search("wf_[0-9a-f]{12}", self.text)[0]


@contextmanager
def serving(model=MOCK):
    """`model` holds the variables that name the model and point to it."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), model)
        with server.pipes:
            server.shake_hands()
            yield server


def scrubbed(home):
    return {"PATH": os.environ["PATH"], "HOME": str(home)}


class Server:
    def __init__(self, folder, model):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        (self.home / "config.toml").write_text(CONFIG)
        self.started_at = time.time()
        self.pipes = subprocess.Popen(
            [Path(sys.executable).with_name("mcp-workflows")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.project,
            env={**scrubbed(self.home), "MCP_WORKFLOWS_HOME": str(self.home), **model},
        )
        self.process = psutil.Process(self.pipes.pid)
        self._last_id = 0

    def shake_hands(self):
        client = {"name": "benchmark", "version": "1"}
        self._request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")
        assert self._request("tools/list")["tools"]
        self.listed_at = time.time()

    def call(self, tool, **arguments):
        sent_at = time.time()
        result = self._request("tools/call", name=tool, arguments=arguments)
        reply = Reply(result["content"][0]["text"], sent_at, time.time() - sent_at)
        assert not result.get("isError"), reply.text
        return reply

    def run(self, calls, **arguments):
        """Launches on the idle server and waits for the end. All `calls` must succeed."""
        self.rest()
        return completed(self.call("workflow", wait=True, **arguments), calls)

    def rest(self):
        """Returns once what follows a start or a run is done, so that it slows no measurement."""
        before = None
        while before != (before := self.cpu_seconds()):
            time.sleep(_IDLE_SECONDS)

    def cpu_seconds(self):
        """Of the server and all its sandboxes, those that have ended too."""
        family = [self.process, *self.process.children()]
        try:
            return sum(sum(process.cpu_times()[:4]) for process in family)
        except psutil.NoSuchProcess:
            return self.cpu_seconds()

    def journal(self, run_id):
        return self.home / "runs" / run_id / "journal.sqlite"

    def _send(self, **message):
        self.pipes.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.pipes.stdin.flush()

    def _request(self, method, **params):
        self._last_id += 1
        self._send(id=self._last_id, method=method, params=params)
        for line in self.pipes.stdout:
            if (message := json.loads(line)).get("id") == self._last_id:
                assert "result" in message, message
                return message["result"]
        raise RuntimeError("The server exited.")


def completed(reply, calls):
    assert re.match(rf"completed .* {calls:,} of {calls:,} calls? succeeded", reply.text), reply.text
    return reply


def peak_memory(process):
    """The most bytes that it has had resident."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
