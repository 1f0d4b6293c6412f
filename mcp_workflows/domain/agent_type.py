"""A kind of agent, built in or defined by an agent file."""

from dataclasses import dataclass

from mcp_workflows.domain.backend import Effort, ToolKind

DEFAULT_TYPE = "general-purpose"


@dataclass(frozen=True)
class AgentType:
    """The instructions, defaults and limits that a type gives a call. It never widens the call's access."""

    name: str
    # The body of its file and nothing else, because a call's key holds it.
    instructions: str = ""
    model: str | None = None
    effort: Effort | None = None
    tools: frozenset[ToolKind] | None = None
    read_only: bool = False
    # It works in a worktree of its own.
    isolation: bool = False
    max_turns: int | None = None
    # The text of the skills that it starts with, to follow its instructions.
    skills: str = ""
    mcp_servers: tuple[str, ...] = ()
    # The `mcp__` names in its list of tools, or None if it has no list. Then those that it takes away.
    mcp_tools: tuple[str, ...] | None = None
    mcp_denied: tuple[str, ...] = ()
    # Those that it names beside "all tools".
    mcp_added: tuple[str, ...] = ()
    # All that its file asks for and does not get, in one text. Empty if there is nothing.
    warning: str = ""
