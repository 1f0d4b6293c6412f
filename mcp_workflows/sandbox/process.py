"""A sandbox as a process: lines in, lines of bounded size out, and a death that is always noticed."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from mcp_workflows.domain import limits
from mcp_workflows.domain.tasks import to_the_end

# What one step may hold. A reply can also hold the small steps that came before it.
MAX_STEP_BYTES = 64 * limits.MIB
MAX_REPLY_BYTES = MAX_STEP_BYTES + 2 * limits.MIB

_BOOTSTRAP = "import sys; sys.path += sys.argv[2:]; from sandbox_worker.main import main; main(sys.argv[1])"


def sandbox_command(memory_mb: int) -> list[str]:
    """Runs without `site`, so that nothing of the user's is imported, and is told where its packages are."""
    folders = []
    for name in ("sandbox_worker", "RestrictedPython", "quickjs", "tree_sitter", "tree_sitter_javascript"):
        spec = find_spec(name)
        assert spec is not None and spec.origin is not None
        folders.append(str(Path(spec.origin).parent.parent))
    sandbox_limits = {
        "memory_bytes": memory_mb * limits.MIB,
        "message_bytes": MAX_STEP_BYTES,
        "result_bytes": limits.MAX_RESULT_BYTES,
        "depth": limits.MAX_VALUE_DEPTH,
        "items": limits.MAX_ITEMS,
        "calls": limits.MAX_AGENT_CALLS,
        "log_lines": limits.MAX_LOG_LINES,
        "log_bytes": limits.MAX_LOG_BYTES,
    }
    # On Windows a virtual environment's python.exe is a launcher, and killing it would spare the sandbox.
    python = getattr(sys, "_base_executable", sys.executable)
    return [
        python,
        "-S",
        "-P",
        "-Xutf8",
        "-c",
        _BOOTSTRAP,
        json.dumps(sandbox_limits),
        *dict.fromkeys(folders),
    ]


class SandboxProcess(asyncio.SubprocessProtocol):
    """The pipes of one sandbox. It holds at most one reply's worth of bytes, and starts no task.

    As a bare asyncio protocol it drains both pipes while no task owns it, as a spare needs, and a trip costs
    less than with anyio's streams: see tests/benchmarks/sandbox_pipe.py.
    """

    _transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.oversized = False
        self.stderr = b""
        self._received = bytearray()
        self._has_line = False
        self._gone = asyncio.Event()
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def spawn(cls, command: list[str]) -> "SandboxProcess":
        # Windows cannot start Python without SYSTEMROOT. The sandbox clears both variables.
        environment = {"PYTHONHASHSEED": "0"} | {k: v for k, v in os.environ.items() if k == "SYSTEMROOT"}
        _, process = await asyncio.get_running_loop().subprocess_exec(
            cls,
            *command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            cwd=Path(sys.executable).anchor,
            # Ctrl-C at a terminal is for the host to handle.
            start_new_session=True,
        )
        return process

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    def write(self, line: bytes) -> None:
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        if not stdin.is_closing():
            stdin.write(line)

    async def wait(self, seconds: float) -> bool:
        """Waits for a whole line, an oversized one or the process's end. False if none came in time."""
        if not self._has_news():
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(seconds, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self._has_news()

    def take_line(self) -> bytearray | None:
        if not self._has_line or self.oversized:
            return None
        line, _, self._received = self._received.partition(b"\n")
        self._has_line = b"\n" in self._received
        return line

    def ask_for_last_words(self) -> None:
        if sys.platform == "win32":
            from sandbox_worker.confinement.windows import ask_for_last_words

            ask_for_last_words(self.pid)
        else:
            self._signal(signal.SIGUSR1)

    async def kill(self) -> None:
        self._signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
        if not self._gone.is_set():
            await to_the_end(self._gone.wait())

    def _signal(self, number: int) -> None:
        # The transport's own methods poll first, and may reap the process behind asyncio's back.
        if self.exit_code is None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def _has_news(self) -> bool:
        return self._has_line or self.oversized or self._gone.is_set()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-2000:]
            return
        self.oversized |= len(self._received) + len(data) > MAX_REPLY_BYTES
        if not self.oversized:
            self._received += data
            self._has_line |= b"\n" in data
        if self._has_news():
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self._gone.set()
        self._wake()
