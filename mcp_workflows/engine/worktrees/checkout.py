"""The user's own checkout while a run writes in it, and what else the run leaves outside its worktrees."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.events import LeftBehind
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.workspace.access.bulk import files_below
from mcp_workflows.workspace.git.running import GitError
from mcp_workflows.workspace.git.users_work import UsersWork

_MOST_LISTED = 50


class UsersCheckout:
    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self._plan, self._recorder = plan, recorder
        self._work = UsersWork(RunFolder(plan.folders.home.runs / plan.run_id).snapshots, recorder.warn)

    @asynccontextmanager
    async def written(self, scope: Scope, link: Link) -> AsyncIterator[None]:
        """Wraps a call that may write in the checkout, so the run can be undone and commits no secret."""
        if self._plan.settings.dry_run:
            yield
            return
        root = self._plan.folders.root_of(scope.directory)
        with link.busy():
            await self._work.keep(root)
        self._note(LeftBehind(can_undo=True))
        try:
            yield
        finally:
            await to_the_end(self._take_out_secrets(root, link))

    async def close(self) -> None:
        can_undo, scratch = await self._work.close(), self._plan.folders.scratch
        files = await to_thread.run_sync(_left_in, scratch) if scratch and scratch.is_dir() else []
        self._note(LeftBehind(can_undo, tuple(files[:_MOST_LISTED]), has_more=len(files) > _MOST_LISTED))

    def _note(self, left: LeftBehind) -> None:
        if left != self._recorder.state.left_behind:
            self._recorder.record(left)

    async def _take_out_secrets(self, root: Path, link: Link) -> None:
        secrets = self._plan.folders.secrets
        try:
            names = await self._work.take_out_secrets(root, secrets)
        except GitError as error:
            link.doubt(f"The new commits in {root} could not be cleared of secrets, so check them: {error}")
            return
        if names:
            say = link.warn if set(names) <= set(secrets.names) else link.doubt
            listed = one_line(", ".join(names), 300)
            say(f"These files hold a secret, so they were taken out of the new commits: {listed}.")


def _left_in(scratch: Path) -> list[str]:
    return list(map(str, islice(files_below([scratch]), _MOST_LISTED + 1)))
