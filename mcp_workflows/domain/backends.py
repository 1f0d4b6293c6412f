"""How the engine finds out who runs a call."""

from collections.abc import Sequence
from typing import Protocol, Self

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Effort, Route, Tier
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.place import Place


class Backends(Protocol):
    """One run's models, backends and agent types. Whatever it cannot give raises `Refusal`."""

    def route(
        self, tier: Tier | None, model: str | None, provider: str | None, effort: Effort | None
    ) -> Route: ...

    def backend(self, route: Route) -> Backend: ...

    def place(self, route: Route | None) -> Place:
        """Where agents on that route work. Without one, where commands run."""

    def agent_type(self, name: str) -> AgentType: ...

    def instructions(self, scope: Scope, kind: AgentType | None) -> str:
        """The project's instructions for agents that work there, and those of the type."""

    def instructions_digest(self, scope: Scope, kind: AgentType | None) -> str: ...

    def mcp_choice(
        self, names: Sequence[str], prompt: str, kind: AgentType | None, inherited: McpChoice
    ) -> McpChoice: ...

    async def still_holds(
        self, scope: Scope, kind: AgentType | None, outcome: CallFinished, at: float
    ) -> bool:
        """Whether an agent that finished then would be told the same, and see the same in each tool."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *_: object) -> None: ...
