"""The place of calls that work on Temporal workers."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Gate, Judgement, Revision
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.refs import branch_tip
from mcp_workflows.workspace.git.running import failing_as
from mcp_workflows.workspace.worktrees.making import plan_worktree, remove_worktree


class RemotePlace:
    """A worker makes the folder and runs the gate. Here a worktree is only a branch."""

    gates_alone = False

    def check(self, scope: Scope, *, has_worktree: bool, is_script_made: bool) -> None:
        if is_script_made:
            raise Refusal(
                "With [temporal], an agent cannot work in a worktree that worktree() made: its folder, "
                "base and setup are on this machine. "
                'Give the agent isolation: "worktree", and merge() it by its label.'
            )
        if scope.access is not Access.READ and not has_worktree:
            raise Refusal(
                f"With [temporal], an agent with {scope.access} access needs a worktree, as its edits "
                'come back as a branch. Give it isolation: "worktree", or access: "read".'
            )

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        return replace(await plan_worktree(directory, parent, name, base=base, branch=branch), kept=False)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        if Path(worktree.path).exists():
            raise CallFailure(
                Cause.WORKTREE,
                f"The worktree {worktree.name} has a folder on this machine, which a worker's commits would "
                "leave behind. With [temporal], run shell() in a worktree only after its last agent.",
            )
        return worktree

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        if worktree.setup:
            raise CallFailure(
                Cause.SETUP, "With [temporal], an agent cannot work in a worktree that has a setup."
            )

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        with failing_as(f"The branch {worktree.branch} could not be read"):
            tip = await branch_tip(Path(worktree.repository), worktree.branch)
        return replace(worktree, commit=tip or worktree.base, kept=tip is not None, dirty=False)

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        return nullcontext(scope)

    async def move_worktree(self, worktree: Worktree, commit: str) -> Worktree:
        raise CallFailure(Cause.WORKTREE, "With [temporal], a worktree's branch is moved only by its agents.")

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None:
        await remove_worktree(worktree, branch=branch)

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        """The worker gives an answer only after its gate has passed."""
        return Judgement("passed", revision.commit)

    async def require_build(self, gate: Gate, revision: Revision, scope: Scope, link: Link) -> None:
        """A worker has no checkout of the user's to compare with."""

    async def run_hooks(self, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        raise CallFailure(Cause.UNJUDGED, "With [temporal], hooks cannot be run.")

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        return ""

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        return Judgement("passed")
