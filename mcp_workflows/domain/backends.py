"""How the engine finds out who runs a call."""

from collections.abc import Sequence
from typing import Protocol

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Effort, Observation, Route, Tier


class Backends(Protocol):
    """One run's models, backends and agent types. Whatever it cannot give raises `Refusal`."""

    def route(
        self, tier: Tier | None, model: str | None, provider: str | None, effort: Effort | None
    ) -> Route: ...

    def backend(self, route: Route) -> Backend: ...

    def agent_type(self, name: str) -> AgentType | None: ...

    def instructions(self, scope: Scope) -> str:
        """The project's instructions for agents that work there."""

    async def still_holds(self, scope: Scope, observations: Sequence[Observation]) -> bool:
        """Whether each recorded tool call, made again, gives the same answer."""

    async def close(self) -> None: ...
