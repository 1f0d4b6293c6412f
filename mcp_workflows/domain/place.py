"""Where a call works: its workspace, its worktree, its gate and its commands."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Link, Reply
from mcp_workflows.domain.worktree import Worktree


class Place(Protocol):
    """This machine, Temporal workers, or nowhere in a dry run. The engine treats them all alike.

    Whatever goes wrong after `check` raises `CallFailure`.
    """

    def check(self, scope: Scope, *, has_worktree: bool) -> None:
        """Raises `Refusal` for an agent that cannot work here."""

    async def plan_worktree(self, directory: Path, parent: Path, name: str) -> Worktree:
        """Creates nothing, so that the journal can know of a worktree before it exists."""

    async def open_worktree(self, worktree: Worktree) -> Worktree: ...

    async def save_worktree(self, worktree: Worktree, message: str) -> Worktree:
        """Puts the work on its branch."""

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        """The scope for a call's tools, commands and gate. What they leave running ends with it."""

    async def run_gate(self, task: AgentTask, reply: Reply, link: Link) -> None:
        """Returns only if the task's gate lets the work pass."""
