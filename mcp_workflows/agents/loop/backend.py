"""The backend for one model spec, shared by all of a run's calls. Making one costs nothing."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from mcp_workflows.agents.loop.shared_starts import SharedStarts
from mcp_workflows.agents.models.lazy_sdks import import_sdks_lazily
from mcp_workflows.agents.providers import SAMPLING, check_key, locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import AgentTask, Capabilities, Link, Reply, SamplingChannel
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import to_the_end

if TYPE_CHECKING:
    from mcp_workflows.agents.loop.agent import Agent
    from mcp_workflows.agents.requests.api_model import ApiModel
    from mcp_workflows.agents.requests.model import Model
    from mcp_workflows.agents.tools.mcp_servers import McpServers

# Two threads that import the same packages can each see the other's half-made modules.
_IMPORTING = threading.Lock()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """An SDK is thousands of modules that are never garbage, so looking through them is wasted, later too."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


class LoopBackend:
    """Runs agents in our own tool loop, on a provider's API or on the MCP client's model.

    The first call loads the SDK, in a thread. Cancelling that call holds up neither it nor the others.
    """

    def __init__(
        self,
        spec: str,
        config: Config,
        sampling: SamplingChannel | None = None,
        servers: "McpServers | None" = None,
    ) -> None:
        self.capabilities = Capabilities(
            streams=spec != SAMPLING, verifies=True, reports_effects=True, takes_messages=True
        )
        self._spec = spec
        self._config = config
        self._sampling = sampling
        self._servers = servers
        self._model: Model | None = None
        self._api: ApiModel | None = None
        self._loading: anyio.Event | None = None
        self._starts: SharedStarts | None = None

    async def run(self, task: AgentTask, link: Link) -> Reply:
        with link.busy():
            model = await self.load()
            if self._api:
                await self._api.prepare(link)
        agent = await self._agent(model, task, link)
        shared_start = 0
        if self._starts and task.prompt and not task.conversation:
            shared_start = await self._starts.length(task.prompt)
        return await agent.run(shared_start)

    async def keep_warm(self, task: AgentTask, link: Link) -> None:
        """Run this beside a wait after which `task.conversation` may go on, and cancel it at the end.

        It raises no `CallFailure`, and returns early if there is nothing more to gain.
        """
        if self._api and self._model and task.conversation:
            from mcp_workflows.agents.loop.keeping_warm import keep_warm

            with suppress(CallFailure):
                agent = await self._agent(self._model, task, link)
                await keep_warm(self._api, agent.next_request(), link)

    async def load(self) -> "Model":
        # An event, not a lock, so that siblings go on together and find the start that their prompts share.
        while self._loading:
            await self._loading.wait()
        if self._model:
            return self._model
        self._loading = anyio.Event()
        try:
            return await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
        finally:
            self._loading.set()
            self._loading = None

    async def close(self) -> None:
        # A model that is still loading has opened no connection.
        model, self._model = self._model, None
        if model:
            await to_the_end(model.close())

    async def _agent(self, model: "Model", task: AgentTask, link: Link) -> "Agent":
        from mcp_workflows.agents.loop.agent import Agent

        if not (self._servers and task.mcp):
            return Agent(model, task, link)
        extra_now = partial(self._servers.tools_for, task.mcp, task.scope.access, link)
        return Agent(model, task, link, await extra_now(), extra_now)

    def _load(self) -> "Model":
        """Runs in a thread, because the imports take seconds."""
        with _IMPORTING, _collector_paused():
            import_sdks_lazily()
            import mcp_workflows.agents.loop.agent  # noqa: F401

            if self._model is None:
                self._model = self._load_sampling() if self._spec == SAMPLING else self._load_api()
            return self._model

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
        from mcp_workflows.agents.loop.text_tools import TextTools
        from mcp_workflows.agents.requests.api_model import ApiModel

        try:
            endpoint = locate(self._spec, self._config)
            check_key(endpoint)
        except Refusal as refusal:
            raise CallFailure(Cause.AUTH, str(refusal)) from None
        if endpoint.api.takes_cache_markers:
            self._starts = SharedStarts()
        self._api = ApiModel(endpoint, self._config)
        return TextTools(self._api, native_first=True, tangles=endpoint.api.tangles(endpoint))
