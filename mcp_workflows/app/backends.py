"""Chooses the backends of a run. No other module does."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from hashlib import blake2s
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

from mcp_workflows.agents.agent_types import agent_type_for
from mcp_workflows.agents.coding import is_coding_agent, open_coding_agent
from mcp_workflows.agents.instructions import project_instructions
from mcp_workflows.agents.loop.backend import LoopBackend
from mcp_workflows.agents.mock import MockBackend
from mcp_workflows.agents.providers import SAMPLING, check_model, economy
from mcp_workflows.agents.routing import Router, expanded
from mcp_workflows.agents.tools.mcp_servers import McpServers
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import MOCK, Backend, Effort, Route, SamplingChannel, Tier
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.given_answers import GivenAnswers
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.tasks import all_of, task_group
from mcp_workflows.engine.plan import Plan
from mcp_workflows.workspace.access.project_folders import projects_at
from mcp_workflows.workspace.local_place import DryPlace, LocalPlace, local_place

# Most runs have no workers, and need not wait for that code to be imported.
if TYPE_CHECKING:
    from mcp_workflows.agents.remote.workers import RemoteWorkers

MOCK_LIST_LENGTH = 2


@runtime_checkable
class SlowToLoad(Protocol):
    """A backend whose first call would have to wait for an SDK to be imported."""

    async def load(self) -> object: ...


def open_backend(
    spec: str, config: Config, sampling: SamplingChannel | None = None, servers: McpServers | None = None
) -> Backend:
    """One that works on this machine. Raises `Refusal`."""
    if is_coding_agent(spec):
        return open_coding_agent(spec, config, servers)
    if spec == SAMPLING and sampling is None:
        raise Refusal("The model sampling needs an MCP client that offers it. Configure another model.")
    check_model(spec, config)
    return LoopBackend(spec, config, sampling, servers)


class RunBackends:
    """One run's backends, which last as long as its `async with`.

    It reads each file once, so that all of a run's agents get the same bytes.
    """

    def __init__(
        self,
        plan: Plan,
        warn: Callable[[str], None],
        notice: Callable[[str], None],
        sampling: SamplingChannel | None = None,
        list_length: int = MOCK_LIST_LENGTH,
    ) -> None:
        self._plan, self._warn = plan, warn
        self._config = economy(plan.config) if plan.settings.economy else plan.config
        self._sampling = sampling
        self.given_answers = GivenAnswers(plan.settings.answers) if plan.settings.answers else None
        self._mock = MockBackend(list_length, self.given_answers)
        # `--model mock` must spend nothing, whatever the tiers say.
        self._all_mock = plan.settings.dry_run or plan.choices.model == MOCK
        self._local: LocalPlace = DryPlace(plan.dry_results)
        self._backends: dict[str, Backend] = {}
        remote = None if self._all_mock else plan.config.temporal
        self._workers: RemoteWorkers | None = None
        if remote:
            from mcp_workflows.agents.remote import workers

            self._workers = workers.RemoteWorkers(remote, plan.directory, plan.folders.home, notice)
        self._remote: Place | None = None
        router = Router(plan.config, plan.settings.model, warn, pinned=plan.choices.model is not None)
        self._route = cache(router.route)
        self._agent_type = cache(
            partial(agent_type_for, projects=projects_at(plan.directory, plan.workspace))
        )
        self._instructions: dict[tuple[Path, str], str] = {}
        # Workers offer the MCP servers of their own config.
        self._servers = McpServers({} if remote else plan.config.mcp_servers, plan.workspace, warn)

    def route(
        self, tier: Tier | None, model: str | None, provider: str | None, effort: Effort | None
    ) -> Route:
        return self._route(tier, model, provider, effort)

    def agent_type(self, name: str) -> AgentType:
        return self._agent_type(name)

    def instructions(self, scope: Scope, kind: AgentType | None) -> str:
        if (origin := (scope.directory, scope.instructions_from)) not in self._instructions:
            self._instructions[origin] = project_instructions(scope.directory, scope, self._warn)
        project = self._instructions[origin]
        return (
            "\n\n".join(filter(None, (project, kind.instructions, kind.skills))).strip() if kind else project
        )

    def instructions_digest(self, scope: Scope, kind: AgentType | None) -> str:
        # Without the workspace's own path, which differs in another clone.
        text = self.instructions(scope, kind).replace(str(self._plan.workspace), "")
        return blake2s(text.encode(errors="replace"), digest_size=8).hexdigest()

    def mcp_choice(
        self, names: Sequence[str], prompt: str, kind: AgentType | None, inherited: McpChoice
    ) -> McpChoice:
        if not (names or kind or inherited or self._config.mcp_servers or "mcp__" in prompt):
            return inherited
        if self._workers:
            from mcp_workflows.agents.remote.servers import asked_of_workers

            return asked_of_workers(names, prompt, kind, inherited, self._warn)
        return self._servers.choose(names, prompt, kind, inherited)

    def backend(self, route: Route) -> Backend:
        if self._all_mock or route.model == MOCK:
            return self._mock
        if route.model not in self._backends:
            self._backends[route.model] = self._open(route.model)
        return self._backends[route.model]

    def place(self, route: Route | None) -> Place:
        # A mock agent goes where the run's commands do, as it may share their worktree.
        spec = route.model if route and route.model != MOCK else self._plan.settings.model
        if self._remote and expanded(spec, self._config).model != MOCK:
            return self._remote
        has_own_shell = route and not self._all_mock and is_coding_agent(route.model)
        return self._local.for_coding_agents() if has_own_shell else self._local

    def _open(self, spec: str) -> Backend:
        if self._workers:
            from mcp_workflows.agents.remote.backend import RemoteBackend

            return RemoteBackend(self._workers, spec, economy=self._plan.settings.economy)
        return open_backend(spec, self._config, self._sampling, self._servers)

    async def _load_model(self) -> None:
        """Whatever goes wrong here is left for the first agent to report."""
        with suppress(Refusal, CallFailure):
            if isinstance(backend := self.backend(self.route(None, None, None, None)), SlowToLoad):
                await backend.load()

    async def still_holds(
        self, scope: Scope, kind: AgentType | None, outcome: CallFinished, at: float
    ) -> bool:
        if outcome.instructions is None:
            # Format 1 has no digest, but its agents were given only these files.
            folders = (scope.directory, *scope.directory.parents)
            files = [folder / name for folder in folders for name in ("AGENTS.md", "CLAUDE.md")]
            if any(file.is_file() and file.stat().st_ctime > at for file in files):
                return False
        elif outcome.instructions != self.instructions_digest(scope, kind):
            return False
        return await self._servers.still_holds(scope, outcome.observations or ())

    async def __aenter__(self) -> Self:
        self._exits = AsyncExitStack()
        if not self._plan.settings.dry_run:
            resumed = self._plan.history.started.run_id if self._plan.history else None
            self._local = await self._exits.enter_async_context(
                local_place(self._plan.folders, self._plan.run_id, resumed)
            )
        await self._exits.enter_async_context(self._servers)
        if self._workers:
            from mcp_workflows.agents.remote.place import remote_place

            self._remote = await self._exits.enter_async_context(
                remote_place(self._workers, self._plan.folders, self._plan.run_id)
            )
        elif not (self._all_mock or self._plan.history):
            # The SDK loads while the script starts and runs its first checks. A resume may need no model.
            tasks = await self._exits.enter_async_context(task_group())
            self._exits.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(self._load_model)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._exits:
            await all_of(*(backend.close for backend in self._backends.values()))
