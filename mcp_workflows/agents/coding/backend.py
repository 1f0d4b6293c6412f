"""What all coding agents share: one process for each task, gone when the task ends however it does."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mcp_workflows.agents.coding import prompts
from mcp_workflows.agents.coding.billing import Payer, Variables
from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.history import SessionHistory, SessionLost
from mcp_workflows.agents.coding.lent_tools import LentTools, lend
from mcp_workflows.agents.coding.meter import Meter
from mcp_workflows.agents.coding.permissions import allowed_kinds, effect_of
from mcp_workflows.agents.coding.program import Message, Program
from mcp_workflows.agents.coding.progress import Progress
from mcp_workflows.agents.instructions import LaterInstructions
from mcp_workflows.agents.tools.check import check_tools
from mcp_workflows.agents.tools.tool import Tool
from mcp_workflows.agents.whereabouts import whereabouts
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import (
    AgentTask,
    Capabilities,
    Effort,
    Entry,
    Link,
    Reply,
    ToolKind,
)
from mcp_workflows.domain.errors import CallFailure, Cause

if TYPE_CHECKING:
    from mcp_workflows.agents.tools.mcp_servers import McpServers

_EFFORT_RANKS = {effort: rank for rank, effort in enumerate(get_args(Effort))} | {"none": 0}


class Attempt:
    """One process of a program, and all that it is lent. `cleanup` ends both."""

    def __init__(
        self,
        agent: "CodingAgent",
        task: AgentTask,
        link: Link,
        history: SessionHistory,
        meter: Meter,
        cleanup: AsyncExitStack,
    ) -> None:
        self.agent, self.task, self.link = agent, task, link
        self.history, self.meter, self.cleanup = history, meter, cleanup
        self.progress = Progress(link, task.scope.command_timeout)
        cleanup.callback(self.progress.release_all)
        folder = tempfile.TemporaryDirectory(prefix="mcp-workflows-", ignore_cleanup_errors=True)
        self.scratch = Path(cleanup.enter_context(folder))
        kinds = allowed_kinds(task)
        own_shell = task.scope.access is Access.FULL and "shell" in kinds
        replaced = frozenset() if own_shell else agent.replaced_kinds
        # The kinds of tools that the program brings itself. Its web tool is search: fetching is lent.
        self.own_kinds = kinds - replaced
        self._lent_kinds = kinds & (replaced | agent.added_kinds(task))
        self.lent: LentTools | None = None
        # Runs before a lent tool's result goes back.
        self.after_lent_call: Callable[[], Awaitable[None]] | None = None
        self._whereabouts = whereabouts(task, has_shell="shell" in self._lent_kinds)
        self.later_instructions = LaterInstructions(task.scope, link)

    async def lend_tools(self, extra: Sequence[Tool]) -> None:
        self._toolbox = self.later_instructions.toolbox(self._lent_kinds, [*check_tools(self.task), *extra])
        self.lent = await self.cleanup.enter_async_context(
            lend(self._toolbox, self.scratch, self._around_call)
        )

    @asynccontextmanager
    async def _around_call(self, tool: str, arguments: dict[str, Any], changes: bool) -> AsyncIterator[None]:
        if not self.agent.waits_between_turns:
            await self.progress.next_turn()
        if changes:
            self.history.tool_starts(tool, arguments)
        yield
        if self.after_lent_call:
            await self.after_lent_call()

    async def before_own_tool(
        self, kind: ToolKind | None, paths: Sequence[str], tool: str, arguments: Any
    ) -> None:
        """Must be awaited before a tool of the program's own is allowed to run."""
        if effect := effect_of(self.task.scope, kind, paths):
            self.history.tool_starts(tool, arguments)
            await self.link.before_tool(effect)

    @property
    def instructions(self) -> str:
        return prompts.instructions(self.task, self._whereabouts.shared)

    def prompt(self, *, with_schema: bool, heading: str = "") -> str:
        text = self.history.untold(self._whereabouts.own, heading)
        return text + prompts.how_to_answer(self.task.schema if with_schema else None)

    async def start(
        self, arguments: Sequence[str], variables: Variables, wrapper: Sequence[str] = ()
    ) -> Program:
        command, scope = (*wrapper, *self.agent.command, *arguments), self.task.scope
        # They name folders that an agent can write, and the program is not confined. So it gets them only
        # where it may run any command anyway.
        for_commands = dict(scope.variables) if "shell" in self.own_kinds else {}
        if "PATH" in for_commands:
            for_commands["PATH"] += os.pathsep + os.environ.get("PATH", os.defpath)
        program = Program.started(command, {**for_commands, **variables}, scope.directory, self.scratch)
        try:
            return await self.cleanup.enter_async_context(program)
        except OSError as error:
            raise CallFailure(Cause.PROVIDER, f"{self.agent.name} could not be started: {error}") from None

    def nearest_effort(self, offered: Sequence[str]) -> str | None:
        """The offered level nearest to the task's effort. The transcript notes any difference."""
        asked = self.task.route.effort
        if asked is None:
            return None
        known = [level for level in offered if level in _EFFORT_RANKS]
        level = min(known, key=lambda each: abs(_EFFORT_RANKS[each] - _EFFORT_RANKS[asked]), default=None)
        if level is None or _EFFORT_RANKS[level] != _EFFORT_RANKS[asked]:
            note = f"{self.agent.name} offers no effort {asked}, and used {level or 'its own'}."
            self.link.record(Entry("note", note))
        return level

    async def receive(self, program: Program) -> Message:
        if (message := await program.receive()) is None:
            raise failure(self.agent.name, await program.last_words())
        return message


class CodingAgent(ABC):
    """A backend on one program. A task that was cut off goes on in the program's own session."""

    # The kinds of tools that are replaced by ours, unless it may use its own shell.
    replaced_kinds: frozenset[ToolKind] = frozenset({"shell"})
    # A program that does not can be held only in a tool call, so its next turn is asked for there.
    waits_between_turns = False

    def __init__(
        self, name: str, command: tuple[str, ...], model: str, config: Config, servers: "McpServers | None"
    ) -> None:
        """An empty `model` leaves the choice to the program."""
        self.name, self.command, self.model, self.config = name, command, model, config
        self._servers = servers

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(reports_effects=True, takes_messages=True)

    def added_kinds(self, task: AgentTask) -> frozenset[ToolKind]:
        """The kinds of our tools that it gets beside its own."""
        return frozenset({"web"})

    def payer(self) -> Payer:
        """Blocks while the program is asked."""
        return Payer("the key or account that it is set up with")

    @abstractmethod
    async def converse(self, attempt: Attempt) -> str:
        """Starts the program, gives it the attempt's prompt and returns its last message."""

    async def run(self, task: AgentTask, link: Link) -> Reply:
        history = SessionHistory(task.conversation, link)
        if task.prompt is not None:
            history.add("task", task.prompt)
        history.save()
        while True:
            history.take_messages(answered=history.answer is not None)
            if (answer := history.answer) is not None:
                return Reply(answer if task.schema is None else prompts.json_in(answer))
            await link.turn()
            try:
                await self._attempt(task, link, history)
            except SessionLost as lost:
                if not history.is_whole:
                    raise
                link.warn(f"{self.name} had lost a session, so it got only the earlier prompts and answers.")
                link.record(Entry("note", f"Starting a new session. {lost.message}"))
                history.forget_session()
                await self._attempt(task, link, history)
            # The session is its own from here on.
            task = replace(task, fork=False)

    async def _attempt(self, task: AgentTask, link: Link, history: SessionHistory) -> None:
        extra = await self._servers.tools_for(task.mcp, task.scope.access, link) if self._servers else []
        spec, program = task.route.model, task.route.model.removesuffix(f":{self.model}")
        # A price for the program holds for each of its models that has none of its own.
        if spec not in self.config.prices and program in self.config.prices:
            spec = program
        meter = await Meter.open(link, spec, self.config)
        async with AsyncExitStack() as cleanup:
            attempt = Attempt(self, task, link, history, meter, cleanup)
            await attempt.lend_tools(extra)
            answer = await self.converse(attempt)
            if not answer.strip():
                raise CallFailure(Cause.EMPTY, f"{self.name} ended its turn without an answer.")
            history.answered(answer)

    async def close(self) -> None:  # noqa: B027
        """Nothing is kept between tasks."""
