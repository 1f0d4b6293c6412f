"""A machine that works for runs elsewhere, within its own config: no order can raise a ceiling here."""

import asyncio
import logging

from mcp_workflows.agents.providers import economy
from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.connection import connect
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import AgentJob, Order
from mcp_workflows.agents.remote.version import own_version
from mcp_workflows.agents.remote.worker import Service
from mcp_workflows.agents.routing import Router, check_spec, default_model
from mcp_workflows.agents.tools.mcp_servers import McpServers
from mcp_workflows.app.backends import open_backend
from mcp_workflows.app.planning import users_grants
from mcp_workflows.app.signals import exit_now, exit_requested
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config, Temporal
from mcp_workflows.domain.backend import Backend
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.checks.slots import usable_cores
from mcp_workflows.workspace.commands.open_files import raise_open_files_limit

logger = logging.getLogger(__name__)


class RemoteWorker:
    """What a worker's own config allows."""

    def __init__(self, home: Home, config: Config) -> None:
        """Raises `Refusal` if it could run no agent."""
        model = default_model(config)
        if model is None and not config.allowed_models:
            raise Refusal(
                "A worker runs only the models that its own config names, and this one names none. "
                f"Set model or allowed_models in {home.config_file}."
            )
        if model:
            check_spec(model, config)
        self.home, self.config = home, config
        self.grants = users_grants(Choices(), AllowedFolders(home.worktrees, home, config))
        self._router = Router(config, model or "", logger.warning, pinned=False)

    def admit(self, order: Order) -> None:
        config, agent = self.config, order.job if isinstance(order.job, AgentJob) else None
        for_gate = [agent.gate.access] if agent and agent.gate else []
        for_setup = [order.site.setup_access] if order.site.setup else []
        for access in (order.access, *for_gate, *for_setup):
            if not config.max_access.covers(access):
                raise Refusal(
                    f"It needs {access} access, and the worker's max_access is {config.max_access}. "
                    "Launch with less, or raise that in the worker's config."
                )
        if agent and agent.web and not config.allow_web:
            raise Refusal("It needs the web, and the worker's config has allow_web = false.")
        if agent and not self._allows(agent.route.model):
            raise Refusal(
                f"The worker's config does not name the model {one_line(agent.route.model, 100)}. "
                "Add it to allowed_models there."
            )

    def _allows(self, spec: str) -> bool:
        try:
            return self._router.route(None, None, spec, None).model == spec
        except Refusal:
            return False

    def backend(self, job: AgentJob, servers: McpServers) -> Backend:
        config = economy(self.config) if job.economy else self.config
        return open_backend(job.route.model, config, servers=servers)


async def serve_queue(home: Home, config: Config, settings: Temporal, slots: int, host: str) -> None:
    """Until a signal arrives. The orders in flight are then handed back with their work."""
    raise_open_files_limit()
    machine = RemoteWorker(home, config)
    client = await connect(settings)
    home.close_to_others()
    # The clones do not lie among the worktrees, from which no worktree may borrow dependencies.
    folder = home.worktrees.with_name("worker")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    transport = await GitTransport.reach(settings.git_remote, folder)
    checks = config.max_checks or usable_cores()
    async with Clone.claim(folder, transport) as clone:
        signalled = exit_requested()
        async with Service(client, transport, clone, machine, host).serving(
            settings.task_queue, slots, checks
        ):
            logger.info(
                "%s (%s) serves the task queue %s with %s and %s at once, up to %s access.",
                *(host, own_version(), settings.task_queue),
                *(counted(slots, "slot"), counted(checks, "check"), config.max_access),
            )
            await signalled.wait()
            logger.info("Handing back the calls in flight.")
            # With the server away, that would never end.
            asyncio.get_running_loop().call_later(2 * settings.silence_seconds, exit_now, 1)
