"""Runs agents on `mcp-workflows worker` processes: tasks travel by Temporal, and files by git.

Nothing here imports temporalio until `load_temporal` is called.
"""

from importlib import import_module
from importlib.util import find_spec

import anyio

from mcp_workflows.domain.errors import Refusal


def require_temporal() -> None:
    if find_spec("temporalio") is None:
        raise Refusal(
            "[temporal] needs the temporal extra. In your checkout of mcp-workflows, run: "
            "uv tool install --reinstall '.[acp,temporal]'"
        )


async def load_temporal() -> None:
    """In a thread, because the import takes about a second."""
    require_temporal()
    await anyio.to_thread.run_sync(import_module, "temporalio.worker")
