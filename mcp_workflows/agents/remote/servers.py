"""MCP servers on workers. The owner says what a call asks for, and the worker's config what there is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mcp_workflows.agents.tools.mcp_servers import McpServers
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.mcp import MENTION, McpChoice, plain_name, rule_covers, tool_prefix


def asked_of_workers(
    names: Sequence[str],
    prompt: str,
    kind: AgentType | None,
    inherited: McpChoice,
    warn: Callable[[str], None],
) -> McpChoice:
    """The choice if a worker has every server that the call names."""
    kind = kind or AgentType("")
    texts = " ".join([prompt, kind.instructions, kind.skills, *(kind.mcp_tools or ()), *kind.mcp_added])
    named = {*names, *kind.mcp_servers, *inherited.servers}
    mentioned = {word.split("__")[1].rstrip("_-") for word in MENTION.findall(texts)}
    entries = {
        name: McpServer(command=name, env={}, headers={})
        for name in named | (mentioned - set(map(plain_name, named)))
    }
    choice = McpServers(entries, Path(), warn).choose(names, prompt, kind, inherited)
    # The type's rules also go for the servers that a worker always offers.
    return choice or McpChoice(allowed=kind.mcp_tools, denied=kind.mcp_denied)


def offered(asked: McpChoice, entries: Mapping[str, McpServer], warn: Callable[[str], None]) -> McpChoice:
    """Raises `CallFailure` if the worker lacks a server that is required."""
    own = {plain_name(name): name for name in entries}
    for name in (name for name in asked.servers if plain_name(name) not in own):
        problem = f"There is no MCP server {name} in the worker's config.toml. Add it under [mcp_servers]."
        if name in asked.required:
            raise CallFailure(Cause.MCP, problem)
        warn(problem)
    always = {
        name
        for name, entry in entries.items()
        if entry.always
        and asked.allowed is None
        and not any(rule_covers(rule, f"{tool_prefix(name)}__") for rule in asked.denied)
    }
    servers = always.union(own[plain] for plain in map(plain_name, asked.servers) if plain in own)
    required = tuple(own[plain_name(name)] for name in asked.required)
    return replace(asked, servers=tuple(sorted(servers)), required=required)
