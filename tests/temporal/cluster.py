"""A real Temporal dev server on loopback, a bare git remote, and workers that each have their own home."""

import asyncio
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.repository import git

TOOLS = Path(__file__).parents[2] / ".tools/temporal/bin"
TEMPORAL = shutil.which("temporal") or str(TOOLS / "temporal")
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
COMMAND = (sys.executable, "-m", "mcp_workflows")
MODEL = "openai-chat:gpt-5.2"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def eventually(holds, seconds=40):
    """For what another process shows only by its state."""
    async with asyncio.timeout(seconds):
        while not holds():
            await asyncio.sleep(0.02)


class Process:
    def __init__(self, command, folder, variables):
        folder.mkdir()
        self.folder = folder
        self._log = folder / "log"
        environment = {"HOME": str(folder), "PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", **variables}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.log:
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.02)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder, model_server):
        self.folder = folder
        self.remote = folder / "remote.git"
        git(folder, "init", "--quiet", "--bare", str(self.remote))
        self._keys = model_server.environment("openai-chat")
        self._workers = []
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        options = ("--headless", "--ip", "127.0.0.1", "--port", str(port))
        self.server = Process(
            (
                TEMPORAL,
                "server",
                "start-dev",
                *options,
                "--dynamic-config-value",
                "activity.enableStandalone=true",
            ),
            folder / "temporal",
            {},
        )

    def __enter__(self):
        try:
            self.server.wait_for("Server: ")
        except BaseException:
            self.server.kill()
            raise
        return self

    def __exit__(self, *_):
        for process in (*self._workers, self.server):
            process.kill()

    def settings(self, queue, silence=30):
        return {
            "address": self.address,
            "git_remote": str(self.remote),
            "task_queue": queue,
            "silence_seconds": silence,
        }

    def config(self, queue, silence=30, more=""):
        section = "\n".join(f"{key} = {value!r}" for key, value in self.settings(queue, silence).items())
        return f'model = "{MODEL}"\n{more}\n[temporal]\n{section}\n'

    def worker(self, name, queue, slots, more="", command=COMMAND, **variables):
        """Starts at once. `wait_for("serves")` tells when it polls."""
        home = self.folder / f"{name}-home"
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(self.config(queue, more=more))
        command = (*command, "worker", "--name", name, "--slots", str(slots))
        variables = {**self._keys, "MCP_WORKFLOWS_HOME": str(home), **variables}
        worker = Process(command, self.folder / f"{name}-{len(self._workers)}", variables)
        worker.home = home
        self._workers.append(worker)
        return worker

    def refs(self):
        return git(self.remote, "for-each-ref", "--format=%(refname)").split()
