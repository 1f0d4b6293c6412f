"""Whole products that run a workflow script against the model on loopback, each in a new home."""

import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.benchmarks.server import peak_memory, scrubbed
from tests.support.model_server import KEY, Answer, Call

TOOLS = Path(__file__).parents[2] / ".tools"
SLOTS = 16
_PEERS = TOOLS / "peers/node_modules"
_MODEL = "claude-haiku-4-5"
_META = "export const meta = {name: 'benchmark', description: 'A benchmark'}\n"
_LAUNCH = "Run the workflow."
_COUNTING_MAIN = """import subprocess
log, start = open(%r, "w", buffering=1), subprocess.Popen.__init__
def noted(self, args, *more, **named):
    log.write(f"{args!a}\\n")
    start(self, args, *more, **named)
subprocess.Popen.__init__ = noted
from mcp_workflows.cli import main
main()"""


@dataclass(frozen=True)
class Usage:
    """What a product and all its children have used so far."""

    at: float
    cpu_seconds: float
    peak_bytes: int


class Product:
    stdin = subprocess.DEVNULL

    def __init__(self, folder, project, model):
        self.folder, self.project, self.model = folder, project, model
        self.home = folder / "home"
        self.home.mkdir()
        self.environment = {**scrubbed(self.home), "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        self._started = threading.Event()

    def start(self, script, may_write):
        (file := self.folder / "script.js").write_text(_META + script)
        self.launch(self.command(file, may_write))

    def launch(self, command):
        self.started_at = time.monotonic()
        with (self.folder / "output").open("wb") as output, (self.folder / "errors").open("wb") as errors:
            self.process = subprocess.Popen(
                command,
                stdin=self.stdin,
                stdout=output,
                stderr=errors,
                cwd=self.project,
                env=self.environment,
            )
        self._started.set()

    def usage(self):
        self._started.wait()
        top = psutil.Process(self.process.pid)
        while True:
            # The time of a child that ends meanwhile moves to its parent.
            with suppress(psutil.NoSuchProcess, OSError, TypeError):
                family = [top, *top.children(recursive=True)]
                seconds = sum(sum(each.cpu_times()[:4]) for each in family)
                alive = (each for each in family if each.status() != psutil.STATUS_ZOMBIE)
                return Usage(time.monotonic(), seconds, sum(map(peak_memory, alive)))

    def stop(self):
        if self._started.is_set():
            self.process.terminate()
            self.process.communicate()

    def said(self):
        return "".join((self.folder / name).read_text()[-2000:] for name in ("output", "errors"))

    def answer_itself(self, request):
        """For a request of the product's own conversation, and not of a script's agent."""


class Ours(Product):
    name = "ours"

    def __init__(self, folder, project, model):
        super().__init__(folder, project, model)
        (self.home / "config.toml").write_text(f'concurrency = {SLOTS}\nbudget_usd = "off"\n')
        self.environment |= {**model.environment(), "MCP_WORKFLOWS_HOME": str(self.home)}

    def command(self, script, may_write, *more):
        access = "write" if may_write else "read"
        main = _COUNTING_MAIN % str(self.folder / "processes")
        return [sys.executable, "-P", "-c", main, "run", script, "--access", access, "--json", *more]

    def processes(self):
        """The command of each process that it has started itself."""
        return (self.folder / "processes").read_text().splitlines()

    def read(self, name):
        return Call("read", {"path": name})

    def write(self, name, text):
        return Call("write", {"path": name, "content": text})


class LastRelease(Ours):
    name = "last release"

    def __init__(self, folder, project, model):
        super().__init__(folder, project, model)
        self.environment["PYTHONPATH"] = str(TOOLS / "release")


class ClaudeCode(Product):
    name = "Claude Code"

    def command(self, script, may_write):
        self._script = script.read_text()
        self.environment |= {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_WORKFLOW_MAX_CONCURRENT_AGENTS": str(SLOTS),
            # It halves its requests.
            "ENABLE_TOOL_SEARCH": "true",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }
        program = min(
            _PEERS.glob("@anthropic-ai/claude-code-linux-*/claude"), key=lambda each: len(str(each))
        )
        options = ("--model", _MODEL, "--allowedTools", "Workflow,Read,Write", "--strict-mcp-config")
        return [program, "-p", _LAUNCH, *options]

    def answer_itself(self, request):
        if not request.first_prompt.endswith(_LAUNCH):
            return None
        return (
            "Started." if request.tool_results else Answer(calls=[Call("Workflow", {"script": self._script})])
        )

    def read(self, name):
        return Call("Read", {"file_path": name})

    def write(self, name, text):
        return Call("Write", {"file_path": name, "content": text})


class Pi(Product):
    name = "pi"
    # It ends when its input does.
    stdin = subprocess.PIPE

    def command(self, script, may_write):
        (settings := self.home / ".pi/agent").mkdir(parents=True)
        providers = {"providers": {"anthropic": {"baseUrl": self.model.url}}}
        (settings / "models.json").write_text(json.dumps(providers))
        # It runs as many agents at once as there are cores, less two.
        (cores := self.folder / "cores.cjs").write_text(
            f"const os = require('os'), [one] = os.cpus(); os.cpus = () => Array({SLOTS + 2}).fill(one)\n"
            "require('node:module').syncBuiltinESMExports()"
        )
        self.environment |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        # It compiles its extension on first use, and keeps that here.
        (compiled := TOOLS / "peers/compiled").mkdir(exist_ok=True)
        self.environment["TMPDIR"] = str(compiled)
        return [
            *(next(_PEERS.glob("node-linux-*/bin/node")), "--require", cores, _PEERS / ".bin/pi"),
            *("--mode", "rpc", "--provider", "anthropic", "--model", _MODEL),
            *("-e", _PEERS / "@tintinweb/pi-subagents/src/index.ts", f"--subagents-workflow-file={script}"),
        ]

    def read(self, name):
        return Call("read", {"path": name})

    def write(self, name, text):
        return Call("write", {"path": name, "content": text})


@contextmanager
def running(kind, project, model):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "Use bin/benchmark: it cuts off the network."
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        product = kind(Path(folder).resolve(), project, model)
        try:
            yield product
        finally:
            product.stop()
