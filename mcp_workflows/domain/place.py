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

    # Whether a gate can run without its agent.
    gates_alone: bool

    def check(self, scope: Scope, *, has_worktree: bool, is_script_made: bool) -> None:
        """Raises `Refusal` for an agent that cannot work here."""

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        """Creates nothing, so that the journal can know of a worktree before it exists."""

    async def open_worktree(self, worktree: Worktree) -> Worktree: ...

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        """Runs the `setup` of an open worktree, unless that has been done."""

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        """Puts the work on its branch. Without `keep`, a worktree that holds none is removed."""

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        """The scope for a call's tools, commands and gate. What they leave running ends with it."""

    async def run_gate(self, task: AgentTask, reply: Reply, link: Link) -> None:
        """Returns only if the task's gate lets the work pass."""
