"""A kind of agent, built in or defined by an agent file."""

from dataclasses import dataclass

from mcp_workflows.domain.backend import Effort, ToolKind


@dataclass(frozen=True)
class AgentType:
    name: str
    instructions: str = ""
    model: str | None = None
    effort: Effort | None = None
    tools: frozenset[ToolKind] | None = None
    read_only: bool = False
