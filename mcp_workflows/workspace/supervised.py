"""The host's side of one command's supervisor: starts it, keeps its output within a bound, and ends it."""

import asyncio
import marshal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import sandbox_worker
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from sandbox_worker.confinement.command import NOT_STARTED_CODE, NOT_STARTED_MARK, Grants

MAX_OUTPUT_BYTES = 2 << 20
# As timeout(1) gives it.
TIMEOUT_CODE = 124
# How long to wait for output from a process that the supervisor could not end.
_DRAIN_SECONDS = 2


@dataclass(frozen=True)
class Ending:
    code: int
    stdout: str
    stderr: str
    timed_out: bool


def bare_python(code: str) -> list[str]:
    """A quick interpreter that sees the standard library and `sandbox_worker`, and nothing of the project."""
    packages = str(Path(sandbox_worker.__file__).parent.parent)
    return [
        sys.executable,
        "-I",
        "-S",
        "-X",
        "utf8",
        "-c",
        f"import sys; sys.path.append({packages!a}); {code}",
    ]


async def run_supervised(
    command: str | list[str],
    directory: Path,
    environment: Mapping[str, str],
    timeout: float,
    grants: Grants | None = None,
    scratch: Path | None = None,
) -> Ending:
    try:
        transport, supervisor = await asyncio.get_running_loop().subprocess_exec(
            _Supervisor,
            *bare_python("from sandbox_worker.confinement.command import main; main()"),
            cwd=str(directory),
            env=environment,
            # It must survive a kill of the host's group to end the command, which must get no terminal.
            start_new_session=True,
        )
    except OSError as error:
        raise CallFailure(Cause.COMMAND, f"The command could not be started: {error}") from error
    lifeline = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    try:
        lifeline.write(marshal.dumps((command, grants, str(scratch) if scratch else None)))
        in_time, _ = await asyncio.wait([supervisor.exited], timeout=timeout)
    finally:
        lifeline.close()
        await to_the_end(supervisor.finish(transport))
    code, stdout, stderr = transport.get_returncode() or 0, supervisor.text(1), supervisor.text(2)
    if code == NOT_STARTED_CODE and stderr.startswith(NOT_STARTED_MARK):
        reason = stderr.removeprefix(NOT_STARTED_MARK).strip()
        raise CallFailure(Cause.COMMAND, f"The command could not be started: {reason}")
    return Ending(code if in_time else TIMEOUT_CODE, stdout, stderr, timed_out=not in_time)


class _Output:
    """The head and the tail of a stream."""

    def __init__(self) -> None:
        self._head, self._tail, self._cut = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        half = MAX_OUTPUT_BYTES // 2
        room = half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(len(self._tail) - half, 0)
        del self._tail[:excess]
        self._cut += excess

    def text(self) -> str:
        label = (
            f"\n[… {self._cut:,} bytes cut; narrow the command's output to see them …]\n" if self._cut else ""
        )
        return (self._head + label.encode() + self._tail).decode(errors="replace")


class _Supervisor(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self._drained: asyncio.Future[None] = loop.create_future()
        self._outputs = {1: _Output(), 2: _Output()}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._outputs[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set_result(None)

    def text(self, fd: int) -> str:
        return self._outputs[fd].text()

    async def finish(self, transport: asyncio.SubprocessTransport) -> None:
        await asyncio.wait([self.exited])
        await asyncio.wait([self._drained], timeout=_DRAIN_SECONDS)
        transport.close()
