"""Which layers of confinement a worker gets on this system, learnt by confining a real process."""

import asyncio
from subprocess import DEVNULL, PIPE

from mcp_workflows.workspace.supervised import bare_python

_PROBE = "from sandbox_worker.confinement import confine_worker; print(*confine_worker(1 << 20), flush=True)"


async def worker_layers() -> list[str]:
    """Empty if the system offers none, or if confining a process fails."""
    probe = await asyncio.create_subprocess_exec(
        *bare_python(_PROBE), stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    output, _ = await probe.communicate(b"")
    return output.decode().split()
