"""Imports and builds, while a server is idle, what its first run would otherwise wait for.

It sends no request, and whatever goes wrong here is left for a launch to report.
"""

import gc
from contextlib import suppress
from importlib import import_module

import anyio

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.loop.backend import LoopBackend
from mcp_workflows.agents.routing import default_model, expanded
from mcp_workflows.app.application import App
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.domain.options import AgentOptions
from mcp_workflows.scripts.reading import read_script

# The client's first requests go first.
_DELAY_SECONDS = 0.25


async def preload(app: App) -> None:
    await anyio.sleep(_DELAY_SECONDS)
    app.warm()
    for module in ("planning", "forecasting"):
        import_module(f"mcp_workflows.app.{module}")
    read_script("return await agent('')", "javascript")
    AgentOptions(schema={})
    with suppress(Refusal, CallFailure):
        config = app.config()
        spec = expanded(default_model(config) or MOCK, config).model
        if spec != MOCK and not is_coding_agent(spec) and not config.temporal:
            backend = LoopBackend(spec, config)
            await backend.load()
            await backend.close()
    # Modules are never garbage, and looking through them would stop the event loop for a tenth of a second.
    gc.freeze()
