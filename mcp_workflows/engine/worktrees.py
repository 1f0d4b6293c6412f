"""A worktree and the calls that work in it."""

import anyio

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import WorktreeChanged
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder


class SharedWorktree:
    """One worktree, shared by the calls that go on from one conversation. Forks use it at the same time.

    The journal knows of it before it exists, and its work is saved whenever its last user leaves.
    """

    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self.current: Worktree | None = None
        self._plan = plan
        self._recorder = recorder
        self._lock = anyio.Lock()
        self._users = 0
        self._open = False
        # The latest finish among the replayed calls that told of it. Forks finish in any order.
        self._replayed_to = 0

    def replayed(self, worktree: Worktree, finished: int) -> None:
        if finished > self._replayed_to:
            self.current, self._replayed_to = worktree, finished

    async def enter(self, call: int, place: Place, scope: Scope) -> Worktree:
        """`leave` must follow, also if this raises."""
        self._users += 1
        state = self._recorder.state
        if state.started.settings.access is Access.READ:
            raise CallFailure(
                Cause.WORKTREE,
                'isolation: "worktree" needs write access, but the run has read. '
                'Launch it with access: "write", or --access write.',
            )
        async with self._lock:
            if self.current is None:
                folder = f"{state.run_id}/{call - state.started.last_inherited_call}"
                self.note(
                    call, await place.plan_worktree(scope.directory, self._plan.places.home.worktrees, folder)
                )
                await self._recorder.journal.committed()
            assert self.current is not None
            if not self._open:
                self.note(call, await place.open_worktree(self.current))
                self._open = True
            return self.current

    async def leave(self, call: int, place: Place, message: str) -> None:
        self._users -= 1
        async with self._lock:
            if self.current and not self._users:
                self._open = False
                self.note(call, await place.save_worktree(self.current, message))

    def note(self, call: int, worktree: Worktree) -> None:
        if worktree != self.current:
            self.current = worktree
            self._recorder.record(WorktreeChanged(call, worktree))
