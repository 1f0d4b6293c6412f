"""The tools that one agent gets, and the check that a resume makes of what they answered."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2s
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.agents.tools.edit import EDIT, WRITE
from mcp_workflows.agents.tools.fetch import FETCH
from mcp_workflows.agents.tools.files import fingerprint
from mcp_workflows.agents.tools.git import GIT
from mcp_workflows.agents.tools.read import READ
from mcp_workflows.agents.tools.search import LIST, ONE_LINE_HINT, SEARCH
from mcp_workflows.agents.tools.seen import SeenFiles
from mcp_workflows.agents.tools.shell import shell_tool
from mcp_workflows.agents.tools.tool import OTHER_TYPE, QUICK_THREADS, Context, Tool, ToolAnswer
from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.backend import FILE_OBSERVATION, Link, Observation, ToolEffect, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.workspace.access.layers import commands_confined
from mcp_workflows.workspace.access.paths import NEEDS_FULL, NEEDS_WRITE, OutOfReach, readable
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.commands.sessions import call_session

# The tools that a scope may leave out, each with its kind and the setting that gives it.
_WITHHELD: dict[str, tuple[ToolKind, str]] = {
    "edit": ("edit", NEEDS_WRITE),
    "write": ("edit", NEEDS_WRITE),
    "shell": ("shell", NEEDS_FULL),
    "fetch": ("web", "web: true"),
}
# Each command gets a new scratch folder, whose name would spoil every digest that it appears in.
_SCRATCH = re.compile(r"(?<=/mcp-workflows-)\w{8}\b")
# What answers did not say yet in version 0.1.0. Without it, they match the digests in its runs.
_LATER_NOTES = re.compile(
    rf"(?<=\[More lines follow), (?:over )?\d+ in all(?=[^\n]*\Z)|{re.escape(ONE_LINE_HINT)}(?=\]\Z)"
    r"|\. Only the user can allow it, with [^\n]*\.(?=\])| Only the user can allow it, with [^\n]*\.\Z"
)


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


def _spec(tool: Tool) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, tool.schema())


class Toolbox:
    """One agent's tools: ours, within its scope and its type, and any `extra` ones.

    No tool runs before the link has recorded its effect. Whatever goes wrong in one comes back as an
    answer. Each answer is observed, so that a resume can tell whether the agent would still see it.

    `after_read` gets the path of each file that `read` has shown, and returns text to add to the answer.
    `earlier` is the conversation so far. No answer holds a secret.
    """

    def __init__(
        self,
        scope: Scope,
        kinds: frozenset[ToolKind] | None,
        link: Link,
        extra: Sequence[Tool] = (),
        after_read: Callable[[Path], Awaitable[str]] | None = None,
        earlier: str = "",
    ) -> None:
        scope = replace(scope, secrets=secrets_of(scope))
        self._context = Context(
            scope, link.denied, link.before_tool, link.warn, link.doubt, SeenFiles(earlier)
        )
        self._kinds = kinds
        self._link = link
        self._after_read = after_read
        self._tools = {
            tool.name: tool
            for tool in (*_within(scope), *extra)
            if self._type_allows(tool.kind) or (tool.name == "git" and self._type_allows("shell"))
        }
        if "shell" in self._tools:
            self._tools.pop("git", None)  # the shell runs it, and each spec is paid for in every request
        self.specs = tuple(map(_spec, self._tools.values()))

    def update(self, tools: Sequence[Tool]) -> bool:
        """Takes the tools that are new or changed, and says if any was.

        No tool goes, as past turns may name it.
        """
        changed = {tool.name: tool for tool in tools if _spec(tool) not in self.specs}
        if changed:
            self._tools |= changed
            self.specs = tuple(map(_spec, self._tools.values()))
        return bool(changed)

    def _type_allows(self, kind: ToolKind | None) -> bool:
        return kind is None or self._kinds is None or kind in self._kinds

    def is_read_only(self, name: str) -> bool:
        """Whether a call of this tool changes nothing, and so may run beside others."""
        return name not in self._tools or _only_reads(self._tools[name], self._context.scope)

    async def answer(self, name: str, arguments: dict[str, Any]) -> ToolAnswer:
        """A failure's text starts with "Error: ". Raises `CallFailure` only if the agent must not go on."""
        if name not in self._tools:
            return self._not_offered(name)
        tool = self._tools[name]
        with self._link.busy():
            answer = await _answer(tool, self._context, arguments)
            if tool is not EDIT and tool is not WRITE:
                # A change is never made again, so its text need not fill the journal twice.
                recorded = {} if tool.effect in ("edit", "outside") else arguments
                self._link.observed(Observation(name, recorded, _digest(name, answer)))
            elif not answer.failed:
                path = readable(self._context.scope, str(arguments["path"]))
                self.depends_on(path, await QUICK_THREADS.run(partial(fingerprint, path)), edited=True)
            if answer.file and self._after_read and (more := await self._after_read(answer.file)):
                answer = replace(
                    answer, text=f"{answer.text}\n\n{self._context.secrets.mask(well_formed(more))}"
                )
        return answer

    def depends_on(self, path: Path, digest: str, **facts: bool) -> None:
        """Observes a file, or the lack of one, that the agent has edited or has got by no tool."""
        self._link.observed(
            Observation(FILE_OBSERVATION, {"path": self._context.shown(path), **facts}, digest)
        )

    def _not_offered(self, name: str) -> ToolAnswer:
        # Not observed: the answer says nothing of the workspace.
        if name in _WITHHELD:
            kind, setting = _WITHHELD[name]
            setting = setting if self._type_allows(kind) else OTHER_TYPE
            self._link.denied(Denial(f"use the {name} tool", setting))
        return _error(
            f"You have no tool {one_line(name, 60)!r}. Your tools: {', '.join(self._tools) or 'none'}."
        )


async def still_holds(scope: Scope, observations: Sequence[Observation], extra: Sequence[Tool] = ()) -> bool:
    """Whether each call, made again, gives the same answer. Nothing that could write is run."""
    if scope.access is not Access.READ:
        return False
    tools = {tool.name: tool for tool in (*_within(scope), *extra) if _only_reads(tool, scope)}
    if any(seen.tool not in tools and seen.tool != FILE_OBSERVATION for seen in observations):
        return False
    try:
        # As in a call, so that $TMPDIR lasts and cut output is saved.
        async with call_session(scope) as scope:
            context = Context(scope, denied=lambda _: None)
            for seen in observations:
                if seen.digest not in await _digests_now(seen, tools, context):
                    return False
    except CallFailure:
        return False
    return True


async def _digests_now(seen: Observation, tools: dict[str, Tool], context: Context) -> list[str]:
    if seen.tool == FILE_OBSERVATION:
        path = context.scope.directory / seen.arguments["path"]
        return [await QUICK_THREADS.run(partial(fingerprint, path))]
    answer = await _answer(tools[seen.tool], context, seen.arguments)
    as_released = replace(answer, text=_LATER_NOTES.sub("", answer.text))
    return [_digest(seen.tool, answer), _digest(seen.tool, as_released)]


def _within(scope: Scope) -> list[Tool]:
    tools = [READ, LIST, SEARCH, GIT]
    if scope.access.covers(Access.WRITE):
        tools += [EDIT, WRITE]
    if scope.access is Access.FULL or commands_confined():
        tools.append(shell_tool(scope))
    if scope.web:
        tools.append(FETCH)
    return tools


def _only_reads(tool: Tool, scope: Scope) -> bool:
    return tool.effect in ("read", "git") or (tool.effect == "command" and scope.access is Access.READ)


async def _answer(tool: Tool, context: Context, given: dict[str, Any]) -> ToolAnswer:
    arguments: dict[str, Any] = {}
    effect: ToolEffect = "read"

    async def check() -> str:
        nonlocal effect
        arguments.update(tool.checked(given))
        effect = (tool.check and await tool.check(context, **arguments)) or tool.effect
        return ""

    secrets = await secrets_of(context.scope).found()
    answer = await _outcome(tool, context, check)
    # Outside `_outcome`, as a journal that cannot be written is no fault of the tool.
    await context.had_effect(effect)
    if not answer.failed:
        answer = await _outcome(tool, context, partial(tool.run, context, **arguments))
    return replace(answer, text=secrets.mask(answer.text))


async def _outcome(
    tool: Tool, context: Context, work: Callable[[], Awaitable[str | ToolAnswer]]
) -> ToolAnswer:
    try:
        with anyio.fail_after(None if tool.has_deadline else context.scope.command_timeout):
            answer = await work()
    except OutOfReach as refusal:
        context.denied(refusal.denial)
        return _error(str(refusal))
    except CallFailure as failure:
        if failure.cause in (Cause.PROTECTED, Cause.MCP):
            raise
        return _error(failure.message)
    except Refusal as refusal:
        return _error(str(refusal))
    except TimeoutError:
        return _error(f"{tool.name} took too long and was stopped. Ask for less at once.")
    except OSError as error:
        return _error(f"{tool.name} failed: {error.strerror or error}.")
    except Exception as error:  # a fault in one tool should not cost the agent's whole conversation
        return _error(f"{tool.name} failed: {type(error).__name__}: {one_line(str(error), 300)}")
    answer = ToolAnswer(answer) if isinstance(answer, str) else answer
    return replace(answer, text=well_formed(answer.text))


def _error(problem: str) -> ToolAnswer:
    return ToolAnswer(well_formed(f"Error: {problem}"), failed=True)


def _digest(tool: str, answer: ToolAnswer) -> str:
    stable = _SCRATCH.sub("", answer.text) if tool == "shell" else answer.text
    digest = blake2s(stable.encode(), digest_size=16)
    for image in answer.images:
        digest.update(image.data)
    return digest.hexdigest()
