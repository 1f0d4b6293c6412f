"""The backend for one model spec, shared by all of a run's calls. Making one costs nothing."""

import asyncio
import threading
from typing import TYPE_CHECKING

from mcp_workflows.agents.loop.shared_starts import SharedStarts
from mcp_workflows.agents.providers import SAMPLING, check_key, locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import AgentTask, Capabilities, Link, Reply, SamplingChannel
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal

if TYPE_CHECKING:
    from mcp_workflows.agents.loop.model import Model

# Two threads that import the same packages can each see the other's half-made modules.
_IMPORTING = threading.Lock()
_TAKE_CACHE_MARKERS = ("anthropic", "openai", "openrouter")


class LoopBackend:
    def __init__(self, spec: str, config: Config, sampling: SamplingChannel | None = None) -> None:
        self.capabilities = Capabilities(streams=spec != SAMPLING, verifies=True)
        self._spec = spec
        self._config = config
        self._sampling = sampling
        self._loading: asyncio.Future[Model] | None = None
        self._starts: SharedStarts | None = None

    async def run(self, task: AgentTask, link: Link) -> Reply:
        with link.busy():
            model = await self.load()
        from mcp_workflows.agents.loop.agent import Agent

        shared_start = 0
        if self._starts and task.prompt and not task.conversation:
            shared_start = await self._starts.length(task.prompt)
        return await Agent(model, task, link).run(shared_start)

    async def load(self) -> "Model":
        if self._loading is None:
            self._loading = asyncio.get_running_loop().run_in_executor(None, self._load)
        return await asyncio.shield(self._loading)

    async def close(self) -> None:
        loading, self._loading = self._loading, None
        # A model that is still loading has opened no connection.
        if loading and not loading.cancel() and not loading.exception():
            await loading.result().close()

    def _load(self) -> "Model":
        """Runs in a thread, because the imports take seconds."""
        with _IMPORTING:
            import mcp_workflows.agents.loop.agent  # noqa: F401

            return self._load_sampling() if self._spec == SAMPLING else self._load_api()

    def _load_sampling(self) -> "Model":
        from mcp_workflows.agents.loop.sampling import SamplingModel
        from mcp_workflows.agents.loop.text_tools import TextTools

        if self._sampling is None:
            raise CallFailure(
                Cause.SAMPLING,
                "The model sampling needs an MCP client that offers it. Set MCP_WORKFLOWS_MODEL to another.",
            )
        model = SamplingModel(self._sampling, self._config)
        return model if self._sampling.supports_tools else TextTools(model)

    def _load_api(self) -> "Model":
        from mcp_workflows.agents.loop.api import ApiModel
        from mcp_workflows.agents.loop.text_tools import TextTools

        try:
            endpoint = locate(self._spec, self._config)
            check_key(endpoint)
        except Refusal as refusal:
            raise CallFailure(Cause.AUTH, str(refusal)) from None
        if endpoint.api in _TAKE_CACHE_MARKERS:
            self._starts = SharedStarts()
        return TextTools(ApiModel(endpoint, self._config), native_first=True)
