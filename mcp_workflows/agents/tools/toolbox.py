"""The tools that one agent gets, within its scope and its type.

Whatever goes wrong in a tool comes back as text for the agent. Each answer is observed, so that a resume
can tell whether the agent would still see what it saw.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2s
from typing import Any

from mcp_workflows.agents.tools.edit import EDIT, WRITE
from mcp_workflows.agents.tools.fetch import FETCH
from mcp_workflows.agents.tools.git import GIT
from mcp_workflows.agents.tools.read import READ
from mcp_workflows.agents.tools.search import LIST, SEARCH
from mcp_workflows.agents.tools.shell import shell_tool
from mcp_workflows.agents.tools.tool import OTHER_TYPE, Context, Tool
from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.backend import Link, Observation, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.workspace.commands import commands_confined
from mcp_workflows.workspace.paths import NEEDS_FULL, NEEDS_WRITE, OutOfReach

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "list": "search",
    "search": "search",
    "edit": "edit",
    "write": "edit",
    "shell": "shell",
    "git": "read",
    "fetch": "web",
}
_SETTINGS = {"edit": NEEDS_WRITE, "shell": NEEDS_FULL, "web": "web: true"}
# Each command gets a new scratch folder, whose name would spoil every digest that it appears in.
_SCRATCH = re.compile(r"(?<=/mcp-workflows-)\w{8}\b")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


class Toolbox:
    def __init__(self, scope: Scope, kinds: frozenset[ToolKind] | None, link: Link) -> None:
        self._context = Context(scope, link.denied)
        self._kinds = kinds
        self._link = link
        self._tools = {name: tool for name, tool in _within(scope).items() if self._type_allows(name)}
        if "shell" in self._tools:
            self._tools.pop("git", None)  # the shell runs it, and each spec is paid for in every request
        self.specs = tuple(
            ToolSpec(each.name, each.description, each.schema()) for each in self._tools.values()
        )

    def _type_allows(self, name: str) -> bool:
        kinds = self._kinds
        return kinds is None or _KINDS[name] in kinds or (name == "git" and "shell" in kinds)

    def is_read_only(self, name: str) -> bool:
        """Whether a call of this tool leaves the workspace as it is, and so may run beside others."""
        return self._context.scope.access is Access.READ or _KINDS.get(name) not in ("edit", "shell")

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """The tool's answer, or text that starts with "Error: ". Raises only for `Cause.PROTECTED`."""
        if name not in self._tools:
            return self._not_offered(name)
        with self._link.busy():
            answer = await _answer(self._tools[name], self._context, arguments)
        # A change is never made again, so its text need not fill the journal twice.
        recorded = {} if _KINDS[name] == "edit" else arguments
        self._link.observed(Observation(name, recorded, _digest(name, answer)))
        return answer

    def _not_offered(self, name: str) -> str:
        # Not observed: the answer says nothing of the workspace.
        if setting := _SETTINGS.get(_KINDS.get(name, "")):
            setting = setting if self._type_allows(name) else OTHER_TYPE
            self._link.denied(Denial(f"use the {name} tool", setting))
        return (
            f"Error: You have no tool {one_line(name, 60)!r}. Your tools: {', '.join(self._tools) or 'none'}."
        )


async def still_holds(scope: Scope, observations: Sequence[Observation]) -> bool:
    """Whether each call, made again, gives the same answer. Nothing that could write is run."""
    if scope.access is not Access.READ:
        return False
    tools, context = _within(scope), Context(scope, denied=lambda _: None)
    for seen in observations:
        if seen.tool not in tools:
            return False
        try:
            if _digest(seen.tool, await _answer(tools[seen.tool], context, seen.arguments)) != seen.digest:
                return False
        except CallFailure:
            return False
    return True


def _within(scope: Scope) -> dict[str, Tool]:
    tools = [READ, LIST, SEARCH, GIT]
    if scope.access.covers(Access.WRITE):
        tools += [EDIT, WRITE]
    if scope.access is Access.FULL or commands_confined():
        tools.append(shell_tool(scope.access))
    if scope.web:
        tools.append(FETCH)
    return {tool.name: tool for tool in tools}


async def _answer(tool: Tool, context: Context, arguments: dict[str, Any]) -> str:
    # A command has the same deadline of its own, and then still gives its output so far.
    seconds = None if tool.name in ("shell", "git") else context.scope.command_timeout
    try:
        async with asyncio.timeout(seconds):
            return well_formed(await tool.run(context, **tool.checked(arguments)))
    except OutOfReach as refusal:
        context.denied(refusal.denial)
        problem = str(refusal)
    except CallFailure as failure:
        if failure.cause is Cause.PROTECTED:
            raise
        problem = failure.message
    except Refusal as refusal:
        problem = str(refusal)
    except TimeoutError:
        problem = f"{tool.name} took too long and was stopped. Ask for less at once."
    except OSError as error:
        problem = f"{tool.name} failed: {error.strerror or error}."
    except Exception as error:  # a fault in one tool should not cost the agent's whole conversation
        problem = f"{tool.name} failed: {type(error).__name__}: {one_line(str(error), 300)}"
    return well_formed(f"Error: {problem}")


def _digest(tool: str, answer: str) -> str:
    stable = _SCRATCH.sub("", answer) if tool == "shell" else answer
    return blake2s(stable.encode(), digest_size=16).hexdigest()
