"""How the engine finds out who runs a call."""

from collections.abc import Sequence
from typing import Protocol, Self

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Effort, Observation, Route, Tier
from mcp_workflows.domain.place import Place


class Backends(Protocol):
    """One run's models, backends and agent types. Whatever it cannot give raises `Refusal`."""

    def route(
        self, tier: Tier | None, model: str | None, provider: str | None, effort: Effort | None
    ) -> Route: ...

    def backend(self, route: Route) -> Backend: ...

    def place(self, route: Route | None) -> Place:
        """Where agents on that route work. Without one, where commands run."""

    def agent_type(self, name: str) -> AgentType | None: ...

    def instructions(self, scope: Scope) -> str:
        """The project's instructions for agents that work there."""

    async def still_holds(self, scope: Scope, observations: Sequence[Observation]) -> bool:
        """Whether each recorded tool call, made again, gives the same answer."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *_: object) -> None: ...
