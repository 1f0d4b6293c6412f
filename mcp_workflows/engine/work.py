"""What a live call does once it has started: an agent with its worktree and gate, or a command."""

import asyncio
from dataclasses import replace
from typing import Any

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Entry, Gate, Link
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallFinished, ConversationSaved
from mcp_workflows.domain.options import AgentOptions, ShellOptions
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.engine.attempts import valid_answer
from mcp_workflows.engine.call import Agent, Call
from mcp_workflows.engine.link import CallLink
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees import Worktrees
from mcp_workflows.workspace.commands import CommandResult, run_command
from mcp_workflows.workspace.worktrees import worktree_scope

_GATE_OUTPUT_BYTES = 16 * 1024


class CommandTimeout(CallFailure):
    """A failure, so that it is never replayed, whose output the script gets all the same."""

    def __init__(self, message: str, value: dict[str, Any]) -> None:
        super().__init__(Cause.TIMEOUT, message)
        self.value = value


class Work:
    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder) -> None:
        self.worktrees = Worktrees(plan.places.home.worktrees, recorder)
        self._plan = plan
        self._backends = backends
        self._recorder = recorder

    async def perform(self, call: Call, link: CallLink, started: int) -> Any:
        """Does nothing until the journal is stored up to the position `started`."""
        await self._recorder.journal.committed(started)
        if not self._plan.settings.dry_run and not call.scope.directory.is_dir():
            raise CallFailure(Cause.COMMAND, f"Its folder {call.scope.directory} is gone. Make it again.")
        if isinstance(call.options, ShellOptions):
            return await self._shell(call, call.options, link)
        assert call.agent and isinstance(call.options, AgentOptions)
        if call.agent.isolation:
            self.worktrees.check_access()
            if call.backend and call.backend.capabilities.remote:
                link.isolation = call.agent.isolation
                await self.worktrees.reserve(call, call.agent.isolation)
            elif not self._plan.settings.dry_run:
                async with self.worktrees.use(call, call.agent.isolation) as worktree:
                    return await self._in_time(call, call.options, worktree_scope(worktree, call.scope), link)
        return await self._in_time(call, call.options, call.scope, link)

    async def _shell(self, call: Call, options: ShellOptions, link: CallLink) -> dict[str, Any]:
        if self._plan.settings.dry_run:
            return {"code": 0, "stdout": "", "stderr": ""}
        seconds = options.timeout_ms / 1000 if options.timeout_ms else call.scope.command_timeout
        result = await _command(call.prompt, call.scope, seconds, link)
        value = {"code": result.code, "stdout": result.stdout, "stderr": result.stderr}
        if result.timed_out:
            message = f"The command timed out after {seconds:g} s and was killed. Allow more with timeoutMs."
            raise CommandTimeout(message, {**value, "stderr": f"{result.stderr}\n{message}".lstrip()})
        return value

    async def _in_time(self, call: Call, options: AgentOptions, scope: Scope, link: CallLink) -> Any:
        if options.timeout_ms is None:
            return await self._agent(call, options, scope, link)
        try:
            async with asyncio.timeout(options.timeout_ms / 1000) as timeout:
                return await self._agent(call, options, scope, link)
        except TimeoutError:
            if not timeout.expired():
                raise
            message = f"The agent was not done within its timeoutMs of {options.timeout_ms:g}."
            raise CallFailure(Cause.TIMEOUT, message) from None

    async def _agent(self, call: Call, options: AgentOptions, scope: Scope, link: CallLink) -> Any:
        agent, backend = call.agent, call.backend
        assert agent and backend
        project = self._backends.instructions(call.scope)
        task = AgentTask(
            prompt=self._gate_news(agent) + call.prompt,
            route=agent.route,
            scope=scope,
            schema=options.output_schema,
            instructions=f"{project}\n\n{agent.type.instructions}".strip() if agent.type else project,
            tools=agent.type.tools if agent.type else None,
            conversation=self._conversation(agent),
            fork=options.fork is not None,
        )
        gate = Gate(options.gate, self._plan.settings.access) if options.gate else None
        if backend.capabilities.remote:
            worktree = agent.isolation.worktree if agent.isolation else None
            stall_seconds = options.stall_ms and options.stall_ms / 1000
            task = replace(task, gate=gate, worktree=worktree, stall_seconds=stall_seconds)
            task = replace(task, commit_message=one_line(call.label or call.prompt, 72))
        value = await valid_answer(backend, task, link, self._plan.config.throttle_timeout_seconds)
        if gate and not task.gate and not self._plan.settings.dry_run:
            await run_gate(gate, scope, link)
        return value

    def _conversation(self, agent: Agent) -> str | None:
        """The nearest one that was saved: a call may have ended before its model said anything."""
        while parent := agent.parent:
            if saved := self._recorder.reader.last(ConversationSaved, parent.record):
                return saved.conversation
            agent = parent
        return None

    def _gate_news(self, agent: Agent) -> str:
        before = agent.parent and self._recorder.reader.last(CallFinished, agent.parent.record)
        return f"{before.message}\n\n" if before and before.cause is Cause.GATE else ""


async def run_gate(gate: Gate, scope: Scope, link: Link) -> None:
    command = gate.command
    result = await _command(command, replace(scope, access=gate.access), scope.command_timeout, link)
    ending = "timed out" if result.timed_out else f"exited with code {result.code}"
    output = f"{result.stdout}\n{result.stderr}".strip()
    link.record(Entry("note", f"The gate `{command}` {ending}:\n{output}"))
    if result.code or result.timed_out:
        shown = head_and_tail(output, _GATE_OUTPUT_BYTES)
        raise CallFailure(Cause.GATE, f"The gate `{command}` rejected the work. It {ending}:\n{shown}")


async def _command(command: str, scope: Scope, seconds: float, link: Link) -> CommandResult:
    result = await run_command(command, scope, timeout=seconds)
    for denial in result.denials:
        link.denied(denial)
    return result
