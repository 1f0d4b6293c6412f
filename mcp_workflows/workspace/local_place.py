"""The place of calls that work on this machine, and of those that only pretend to."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Entry, Gate, Link, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import head_and_tail
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.commands import CommandResult, run_command
from mcp_workflows.workspace.sessions import call_session
from mcp_workflows.workspace.worktrees import open_worktree, plan_worktree, settle_worktree, worktree_scope

_GATE_OUTPUT_BYTES = 16 * 1024


class LocalPlace:
    """Calls work in the workspace itself, or in git worktrees beside it. Only this place runs commands."""

    def check(self, scope: Scope, *, has_worktree: bool) -> None:
        """Any agent can work here."""

    async def plan_worktree(self, directory: Path, parent: Path, name: str) -> Worktree:
        return await plan_worktree(directory, parent, name)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return await open_worktree(replace(worktree, host=""))

    async def save_worktree(self, worktree: Worktree, message: str) -> Worktree:
        return await settle_worktree(worktree, message)

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        if not scope.directory.is_dir():
            raise CallFailure(Cause.COMMAND, f"Its folder {scope.directory} is gone. Make it again.")
        return call_session(worktree_scope(worktree, scope) if worktree else scope)

    async def run_command(self, command: str, scope: Scope, link: Link, seconds: float) -> CommandResult:
        result = await run_command(command, scope, timeout=seconds)
        for denial in result.denials:
            link.denied(denial)
        return result

    async def run_gate(self, task: AgentTask, reply: Reply, link: Link) -> None:
        assert task.gate is not None
        await self.check_work(task.gate, task.scope, link)

    async def check_work(self, gate: Gate, scope: Scope, link: Link) -> None:
        """Raises `CallFailure` with the gate's output unless it passes."""
        command = gate.command
        result = await self.run_command(
            command, replace(scope, access=gate.access), link, scope.command_timeout
        )
        ending = "timed out" if result.timed_out else f"exited with code {result.code}"
        output = f"{result.stdout}\n{result.stderr}".strip()
        link.record(Entry("note", f"The gate `{command}` {ending}:\n{output}"))
        if result.code or result.timed_out:
            shown = head_and_tail(output, _GATE_OUTPUT_BYTES)
            raise CallFailure(Cause.GATE, f"The gate `{command}` rejected the work. It {ending}:\n{shown}")


class DryPlace(LocalPlace):
    """A dry run's place. It makes no worktree, runs no gate and changes nothing."""

    async def plan_worktree(self, directory: Path, parent: Path, name: str) -> Worktree:
        return Worktree(str(directory), str(parent / name), f"mcp-workflows/{name}", kept=False)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return worktree

    async def save_worktree(self, worktree: Worktree, message: str) -> Worktree:
        return worktree

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        return nullcontext(scope)

    async def run_command(self, command: str, scope: Scope, link: Link, seconds: float) -> CommandResult:
        return CommandResult(0, "", "")

    async def check_work(self, gate: Gate, scope: Scope, link: Link) -> None:
        """There is no work to check."""
