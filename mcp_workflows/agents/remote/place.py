"""The place of calls that work on Temporal workers."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import AgentTask, Link, Reply
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.worktrees import plan_worktree


class RemotePlace:
    """A worker makes the folder and runs the gate. Here a worktree is only a branch."""

    def check(self, scope: Scope, *, has_worktree: bool) -> None:
        if scope.access is not Access.READ and not has_worktree:
            raise Refusal(
                f"With [temporal], an agent with {scope.access} access needs a worktree, as its edits "
                'come back as a branch. Give it isolation: "worktree", or access: "read".'
            )

    async def plan_worktree(self, directory: Path, parent: Path, name: str) -> Worktree:
        return replace(await plan_worktree(directory, parent, name), kept=False)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return worktree

    async def save_worktree(self, worktree: Worktree, message: str) -> Worktree:
        return worktree

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        return nullcontext(scope)

    async def run_gate(self, task: AgentTask, reply: Reply, link: Link) -> None:
        if not reply.gated:
            raise CallFailure(Cause.WORKER, "The worker did not run the gate. Update it to this version.")
