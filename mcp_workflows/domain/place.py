"""Where a call works: its workspace, its worktree, its gate and its commands."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import CheckResult, Gate, Judgement, Revision
from mcp_workflows.domain.command_result import CommandResult
from mcp_workflows.domain.worktree import Worktree


class Place(Protocol):
    """This machine, Temporal workers, or nowhere in a dry run. The engine treats them all alike.

    Whatever goes wrong raises `CallFailure`.
    """

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        """Creates nothing, so that the journal can know of a worktree before it exists."""

    async def open_worktree(self, worktree: Worktree) -> Worktree: ...

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        """Runs the `setup` of an open worktree, unless that has been done."""

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        """Puts the work on its branch. Without `keep`, a worktree that holds none is removed."""

    async def move_worktree(self, worktree: Worktree, commit: str) -> Worktree:
        """Brings a saved worktree and its branch to a commit that was built on its work."""

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None: ...

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        """The scope for a call's tools and commands. What they leave running ends with the block."""

    async def run_command(
        self,
        command: str,
        scope: Scope,
        link: Link,
        seconds: float,
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        *,
        worktree: Worktree | None = None,
        message: str = "",
    ) -> CommandResult:
        """`scope` is what `enter` gave for `worktree`, and `message` what its edits will be saved with."""

    async def query_git(
        self, arguments: Sequence[str], scope: Scope, link: Link, worktree: Worktree | None
    ) -> CommandResult: ...

    async def run_check(
        self,
        commands: Sequence[str],
        revision: Revision | None,
        scope: Scope,
        link: Link,
        seconds: float | None,
        *,
        alone: bool,
    ) -> CheckResult:
        """With no revision, the check runs in the folder of `scope`, which must have been entered."""

    async def spare_checks(self) -> int:
        """How many checks could start now on machines that would otherwise be idle."""

    async def judge_draft(self, gate: Gate, worktree: Worktree, scope: Scope, link: Link) -> Judgement:
        """Judges the worktree as it is now, for an agent that is still at work in it."""

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        """Judges a commit as a clone would have it. `start` is where the work began."""

    async def require_build(self, gate: Gate, revision: Revision, scope: Scope, link: Link) -> None:
        """Before an agent is paid: raises `CallFailure` if its gate needs a `setup` and has none."""

    async def run_hooks(self, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        """Runs the project's pre-commit hook on what has changed since `start`. It may rewrite files."""

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        """Before an agent with a gate works in the user's own folder: the `start` of that work."""

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement: ...
