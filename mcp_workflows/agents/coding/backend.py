"""What all coding agents share: one process for each task, gone when the task ends however it does."""

import asyncio
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.lent_tools import LentTools, lend
from mcp_workflows.agents.coding.meter import Meter
from mcp_workflows.agents.coding.permissions import allowed_kinds
from mcp_workflows.agents.coding.program import Message, Program
from mcp_workflows.agents.coding.progress import Progress
from mcp_workflows.agents.coding.prompts import json_in
from mcp_workflows.agents.tools.toolbox import Toolbox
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

_EFFORT_RANKS = {effort: rank for rank, effort in enumerate(get_args(Effort))} | {"none": 0}


@dataclass(frozen=True)
class Attempt:
    """One task on its way through a program."""

    agent: "CodingAgent"
    task: AgentTask
    link: Link
    progress: Progress
    meter: Meter
    # The kinds of tools that the program brings itself. Its web tool is search: fetching is lent.
    own_kinds: frozenset[ToolKind]
    lent: LentTools | None
    scratch: Path
    cleanup: AsyncExitStack

    async def start(
        self, arguments: Sequence[str], variables: Mapping[str, str], wrapper: Sequence[str] = ()
    ) -> Program:
        command = (*wrapper, *self.agent.command, *arguments)
        try:
            program = await Program.start(command, variables, self.task.scope.directory, self.scratch)
        except OSError as error:
            raise CallFailure(Cause.PROVIDER, f"{self.agent.name} could not be started: {error}") from None
        self.cleanup.push_async_callback(program.close)
        return program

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
    # The kinds of tools that are replaced by ours, unless it may use its own shell.
    replaced_kinds: frozenset[ToolKind] = frozenset({"shell"})
    # A program that does not can be held only in a tool call, so leave for its next turn is asked there.
    waits_between_turns = False

    def __init__(self, name: str, command: tuple[str, ...], model: str, config: Config) -> None:
        """An empty `model` leaves the choice to the program."""
        self.name, self.command, self.model, self.config = name, command, model, config

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities()

    @abstractmethod
    async def converse(self, attempt: Attempt) -> str:
        """Starts the program, gives it the task and returns its last message."""

    async def run(self, task: AgentTask, link: Link) -> Reply:
        await link.turn()
        try:
            async with asyncio.TaskGroup() as tool_calls, AsyncExitStack() as cleanup:
                answer = await self.converse(await self._prepare(task, link, tool_calls, cleanup))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        if not answer.strip():
            raise CallFailure(Cause.EMPTY, f"{self.name} ended its turn without an answer.")
        return Reply(answer if task.schema is None else json_in(answer))

    async def _prepare(
        self, task: AgentTask, link: Link, tool_calls: asyncio.TaskGroup, cleanup: AsyncExitStack
    ) -> Attempt:
        progress = Progress(link, task.scope.command_timeout)
        cleanup.callback(progress.release_all)
        folder = tempfile.TemporaryDirectory(prefix="mcp-workflows-", ignore_cleanup_errors=True)
        scratch = Path(cleanup.enter_context(folder))
        kinds = allowed_kinds(task)
        own_shell = task.scope.access is Access.FULL and "shell" in kinds
        replaced = frozenset() if own_shell else self.replaced_kinds
        toolbox = Toolbox(task.scope, kinds & (replaced | {"web"}), link)
        gate = None if self.waits_between_turns else progress.next_turn
        lent = await cleanup.enter_async_context(lend(toolbox, scratch, gate, tool_calls))
        meter = await Meter.open(link, task.route.model, self.config)
        return Attempt(self, task, link, progress, meter, kinds - replaced, lent, scratch, cleanup)

    async def close(self) -> None:  # noqa: B027
        """Nothing is kept between tasks."""
