"""A machine that runs agents for runs elsewhere, within its own config: no task can raise a ceiling here."""

import logging

from mcp_workflows.agents.providers import economy
from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.connection import connect
from mcp_workflows.agents.remote.git_transport import GitTransport
from mcp_workflows.agents.remote.messages import Order
from mcp_workflows.agents.remote.worker import Service
from mcp_workflows.agents.routing import Router, check_spec, default_model
from mcp_workflows.app.backends import open_backend
from mcp_workflows.app.planning import users_grants
from mcp_workflows.app.signals import exit_requested
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config, Temporal
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Backend
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.workspace.commands.caches import caches_of
from mcp_workflows.workspace.commands.open_files import raise_open_files_limit
from mcp_workflows.workspace.local_place import local_place
from mcp_workflows.workspace.places import Places

logger = logging.getLogger(__name__)


class RemoteWorker:
    """What a worker's own config allows, and its backends."""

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
        self._home = home
        self._config = config
        self._router = Router(config, model or "", logger.warning, pinned=False)
        self._backends: dict[tuple[str, bool], Backend] = {}
        self._grants = users_grants(Choices(), Places(home.worktrees, home, config))

    def admit(self, order: Order) -> Scope:
        config, spec = self._config, order.route.model
        for access in (order.access, order.gate.access if order.gate else order.access):
            if not config.max_access.covers(access):
                raise Refusal(
                    f"It needs {access} access, and the worker's max_access is {config.max_access}. "
                    "Launch with less, or raise that in the worker's config."
                )
        if order.web and not config.allow_web:
            raise Refusal("It needs the web, and the worker's config has allow_web = false.")
        if not self._allows(spec):
            raise Refusal(
                f"The worker's config does not name the model {one_line(spec, 100)}. "
                "Add it to allowed_models there."
            )
        if (spec, order.economy) not in self._backends:
            self._backends[spec, order.economy] = open_backend(
                spec, economy(config) if order.economy else config
            )
        return Scope(
            self._home.worktrees,
            (),
            order.access,
            order.web,
            read_paths=config.read_paths,
            private=self._home.private,
            grants=self._grants,
            caches=caches_of(self._home, self._home.worktrees),
            command_timeout=config.command_timeout_seconds,
            ceilings=config.ceilings,
        )

    def _allows(self, spec: str) -> bool:
        try:
            return self._router.route(None, None, spec, None).model == spec
        except Refusal:
            return False

    def backend(self, order: Order) -> Backend:
        return self._backends[order.route.model, order.economy]

    async def close(self) -> None:
        await all_of(*(backend.close for backend in self._backends.values()))


async def serve_queue(home: Home, config: Config, settings: Temporal, slots: int, host: str) -> None:
    """Until a signal arrives. The calls in flight are then handed back with their work."""
    raise_open_files_limit()
    machine = RemoteWorker(home, config)
    client = await connect(settings)
    home.close_to_others()
    folder = home.worktrees / "worker"
    folder.mkdir(parents=True, exist_ok=True)
    transport = await GitTransport.reach(settings.git_remote, folder)
    async with (
        Clone.claim(folder, transport) as clone,
        local_place(Places(folder, home, config), "worker") as place,
    ):
        signalled = exit_requested()
        async with Service(client, transport, clone, machine, place, host).worker(settings.task_queue, slots):
            logger.info(
                "%s serves the task queue %s with %s, up to %s access.",
                *(host, settings.task_queue, counted(slots, "slot"), config.max_access),
            )
            await signalled.wait()
            logger.info("Handing back the calls in flight.")
    await machine.close()
