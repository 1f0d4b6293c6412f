"""The user's MCP servers, for one run: which call gets which of their tools."""

import importlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio

from mcp_workflows.agents.tools.tool import Tool
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Link, Observation
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.mcp import MENTION, McpChoice, rule_covers, tool_prefix
from mcp_workflows.domain.options import near_miss
from mcp_workflows.domain.tasks import all_of, task_group
from mcp_workflows.domain.text import one_line

if TYPE_CHECKING:
    from mcp_workflows.agents.tools.mcp_client import McpConnection

# After this many failed starts in a row, later calls fail without waiting for another.
_STARTS = 3
_NO_TYPE = AgentType("")
_NO_CHOICE = McpChoice()


class McpServers(anyio.AsyncContextManagerMixin):
    """Starts each server when a call first needs it, and shares it among the run's agents.

    A server that was lost fails the calls that were using it, and is started again for later ones.
    None outlives the `async with` block.
    """

    def __init__(
        self,
        entries: Mapping[str, McpServer],
        directory: Path,
        warn: Callable[[str], None],
    ) -> None:
        self._entries, self._directory, self._warn = entries, directory, warn
        self._connections: dict[str, McpConnection] = {}
        self._failed_starts = Counter[str]()

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with task_group() as self._tasks:
            yield self
            self._tasks.cancel_scope.cancel()

    def choose(
        self,
        names: Sequence[str],
        prompt: str,
        agent_type: AgentType | None = None,
        inherited: McpChoice = _NO_CHOICE,
    ) -> McpChoice:
        """Starts nothing. `inherited` is the choice of a call that this one continues. Raises `Refusal`."""
        kind = agent_type or _NO_TYPE
        named = {*names, *kind.mcp_servers}
        for name in sorted(named - self._entries.keys()):
            raise Refusal(self._not_configured(name))
        listed = self._listed_by(kind)
        mentioned = set(inherited.servers) & self._entries.keys()
        mentioned = mentioned.union(*map(self._mentioned_in, (prompt, kind.instructions, kind.skills)))
        always = {name for name, entry in self._entries.items() if entry.always}
        allowed = None
        if kind.mcp_tools is not None:
            # A type's list of tools is all that it gets, except from a server that was asked for by name.
            named |= set(inherited.required) & self._entries.keys()
            allowed = (*kind.mcp_tools, *map(tool_prefix, sorted(named - listed)))
            for name in sorted(mentioned - named - listed):
                self._warn(
                    f"A prompt mentions the MCP server {name}, but the agent type {kind.name} lists none "
                    "of its tools. Add them to the type, or name the server in the option mcpServers."
                )
            mentioned = always = set()
        servers = named | listed | mentioned | always
        servers = {
            name
            for name in servers
            if name in named
            or not any(rule_covers(rule, f"{tool_prefix(name)}__") for rule in kind.mcp_denied)
        }
        if not servers:
            return _NO_CHOICE
        required = servers & (named | listed)
        return McpChoice(tuple(sorted(servers)), tuple(sorted(required)), allowed, kind.mcp_denied)

    def _listed_by(self, kind: AgentType) -> set[str]:
        by_rule = {rule: self._servers_of(rule) for rule in kind.mcp_tools or kind.mcp_added}
        listed = set[str]().union(*by_rule.values())
        for rule in (rule for rule, servers in by_rule.items() if not servers):
            problem = f"The agent type {kind.name} lists {rule}. {self._not_configured(rule.split('__')[1])}"
            if not (listed or kind.tools or kind.tools is None):
                raise Refusal(problem)
            self._warn(problem)
        return listed

    def _mentioned_in(self, prompt: str) -> set[str]:
        mentioned = set[str]()
        for word in dict.fromkeys(MENTION.findall(prompt) if "mcp__" in prompt else ()):
            if servers := self._servers_of(word) or self._servers_of(word.rstrip("_-")):
                mentioned |= servers
            else:
                name = one_line(word.split("__")[1], 60)
                self._warn(f"A prompt mentions mcp__{name}. {self._not_configured(name)}")
        return mentioned

    def _servers_of(self, rule: str) -> set[str]:
        prefixes = {name: tool_prefix(name) for name in self._entries}
        return {
            name
            for name, prefix in prefixes.items()
            if rule.startswith(f"{prefix}__") or rule_covers(rule, f"{prefix}__")
        }

    def _not_configured(self, name: str) -> str:
        if meant := near_miss(name, self._entries):
            fix = f"Did you mean {meant}?"
        else:
            fix = "Add it under [mcp_servers], or copy it with `mcp-workflows config import CLIENT|FILE`."
        return f"There is no MCP server {one_line(name, 60)} in config.toml. {fix}"

    async def tools_for(self, choice: McpChoice, access: Access, link: Link) -> list[Tool]:
        """Raises `CallFailure` if a server does not start, or if one that is required gives no tool."""
        if not choice:
            return []
        with link.busy():
            connections = await all_of(*(partial(self._connection, name) for name in choice.servers))
        tools = []
        for name, connection in zip(choice.servers, connections, strict=True):
            tools += self._usable(name, connection, choice, access)
        for rule in (*(choice.allowed or ()), *choice.denied):
            known = (tool.name for connection in connections for tool in connection.tools)
            if self._servers_of(rule) & set(choice.servers) and not any(
                rule_covers(rule, tool) for tool in known
            ):
                self._warn(f"An agent type lists {rule}, but its MCP server has no such tool.")
        return tools

    def _usable(
        self, name: str, connection: "McpConnection", choice: McpChoice, access: Access
    ) -> list[Tool]:
        for tool_name, why in connection.left_out.items():
            if choice.permits(tool_name):
                self._warn(f"Agents do not get the tool {tool_name}: no model takes its schema, as {why}.")
        permitted = [tool for tool in connection.tools if choice.permits(tool.name)]
        usable = [tool for tool in permitted if tool.effect == "read" or access is not Access.READ]
        if len(usable) < len(permitted):
            withheld = (
                tool.name.removeprefix(f"{tool_prefix(name)}__")
                for tool in permitted
                if tool.effect != "read"
            )
            problem = (
                f"At read access, agents do not get the tools of the MCP server {name} that are not marked "
                f"read-only: {one_line(', '.join(withheld), 300)}. List those that only read in "
                f'mcp_servers.{name}.read_tools, or use access: "write".'
            )
        elif not usable:
            problem = (
                f"The MCP server {name} has no tools{' that the agent type allows' * bool(connection.tools)}."
            )
        else:
            problem = ""
        if not usable and name in choice.required:
            raise CallFailure(Cause.MCP, problem)
        if problem:
            self._warn(problem)
        if connection.unknown_read_tools:
            unknown = ", ".join(connection.unknown_read_tools)
            self._warn(f"mcp_servers.{name}.read_tools lists {unknown}, which that server does not have.")
        if usable and connection.instructions:
            # Here they reach coding agents too.
            about = f"\n\nAbout all {tool_prefix(name)} tools:\n{connection.instructions}"
            usable[0] = replace(usable[0], description=usable[0].description + about)
        return usable

    async def _connection(self, name: str) -> "McpConnection":
        if not self._connections:
            await anyio.to_thread.run_sync(importlib.import_module, f"{__package__}.mcp_client")  # it is slow
        from mcp_workflows.agents.tools.mcp_client import McpConnection

        connection = self._connections.get(name)
        if connection and connection.started:
            await connection.refresh()
            # Another call may have replaced it meanwhile.
            connection = self._connections[name]
        if (
            connection is None
            or connection.expired
            or (connection.problem and self._failed_starts[name] + 1 < _STARTS)
        ):
            self._failed_starts[name] += bool(connection and not connection.started)
            connection = self._connections[name] = McpConnection(
                name, self._entries[name], self._directory, partial(self._connection, name)
            )
            self._tasks.start_soon(connection.hold)
        await connection.settled.wait()
        if connection.problem and not connection.expired:
            raise CallFailure(Cause.MCP, connection.problem)
        self._failed_starts[name] = 0
        return connection

    async def still_holds(self, scope: Scope, observations: Sequence[Observation]) -> bool:
        """Whether each tool call gives the same answer now. Only those that are read-only are made again."""
        from mcp_workflows.agents.tools.toolbox import still_holds

        names = sorted(set[str]().union(*(self._servers_of(seen.tool) for seen in observations)))
        if scope.access is not Access.READ:
            return False
        try:
            connections = await all_of(*(partial(self._connection, name) for name in names))
        except CallFailure:
            return False
        return await still_holds(scope, observations, [tool for each in connections for tool in each.tools])
