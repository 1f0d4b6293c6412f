"""The host's side of one command's supervisor: starts it, passes its output on, and ends it."""

import contextlib
import marshal
import os
import subprocess
from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.abc import ByteReceiveStream, Process

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import task_group, to_the_end
from mcp_workflows.workspace.commands.output import Output
from mcp_workflows.workspace.programs import bare_python
from sandbox_worker.confinement.command import LENGTH_BYTES, NOT_STARTED_CODE, NOT_STARTED_MARK
from sandbox_worker.confinement.command.order import CommandOrder

# How long to wait for output from a process that the supervisor could not end.
_DRAIN_SECONDS = 2
# What Python itself may need to start. The command's own environment is in its order.
_SUPERVISORS_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH", "SYSTEMROOT")


async def run_supervised(
    order: CommandOrder,
    outputs: tuple[Output, Output],
    limit: anyio.CancelScope,
    descriptors: Sequence[int],
    started: Callable[[], Awaitable[None]],
) -> int:
    """The command's exit code. When this returns or raises, none of the command's processes is left.

    Cancelling `limit` ends the command early. `started` is called once the supervisor has its order and
    copies of `descriptors`.
    """
    supervisor = await _start(descriptors)
    try:
        written = marshal.dumps(order)  # type: ignore[arg-type]
        await _tell(supervisor, len(written).to_bytes(LENGTH_BYTES, "big") + written)
        await started()
        with limit:
            await _collect(supervisor, outputs)
    finally:
        await to_the_end(_finish(supervisor, outputs))
    code = supervisor.returncode or 0
    if code == NOT_STARTED_CODE and (said := outputs[1].text()).startswith(NOT_STARTED_MARK):
        raise not_started(said.removeprefix(NOT_STARTED_MARK).strip())
    return code


def not_started(reason: object) -> CallFailure:
    return CallFailure(Cause.COMMAND, f"The command could not be started: {reason}")


async def _start(descriptors: Sequence[int]) -> Process:
    return await anyio.open_process(
        bare_python("from sandbox_worker.confinement.command import main; main()"),
        env={name: os.environ[name] for name in _SUPERVISORS_VARIABLES if name in os.environ},
        pass_fds=descriptors,
        # It must survive a kill of the host's group to end the command, which must get no terminal.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


async def _tell(supervisor: Process, data: bytes) -> None:
    assert supervisor.stdin
    # If it has died, its exit code and output say why.
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        await supervisor.stdin.send(data)


async def _collect(supervisor: Process, outputs: tuple[Output, Output]) -> None:
    async def drain(stream: ByteReceiveStream | None, output: Output) -> None:
        assert stream
        async for data in stream:
            output.add(data)

    async with task_group() as readers:
        readers.start_soon(drain, supervisor.stdout, outputs[0])
        readers.start_soon(drain, supervisor.stderr, outputs[1])
        await supervisor.wait()
        readers.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS


async def _finish(supervisor: Process, outputs: tuple[Output, Output]) -> None:
    assert supervisor.stdin
    try:
        if supervisor.returncode is None:
            await _tell(supervisor, b".")
            await supervisor.stdin.aclose()
            await _collect(supervisor, outputs)
    finally:
        await supervisor.aclose()
        for output in outputs:
            output.close()
