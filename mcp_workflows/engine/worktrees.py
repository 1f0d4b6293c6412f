"""A call's time in its worktree. The journal knows of a worktree before it exists."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import WorktreeChanged
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.call import Call, Isolation
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.workspace.worktrees import open_worktree, plan_worktree, settle_worktree


class Worktrees:
    def __init__(self, parent: Path, recorder: Recorder) -> None:
        # Set when the process must exit at once. Worktrees then stay as they are, and count as kept.
        self.hurried = False
        self._parent = parent
        self._recorder = recorder
        # Forks work in one worktree at the same time.
        self._users: Counter[Isolation] = Counter()
        self._opened: set[Isolation] = set()
        self._locks: dict[Isolation, asyncio.Lock] = defaultdict(asyncio.Lock)

    def check_access(self) -> None:
        if self._recorder.state.started.settings.access is Access.READ:
            raise CallFailure(
                Cause.WORKTREE,
                'isolation: "worktree" needs write access, but the run has read. '
                'Launch it with access: "write", or --access write.',
            )

    @asynccontextmanager
    async def use(self, call: Call, isolation: Isolation) -> AsyncIterator[Worktree]:
        self._users[isolation] += 1
        try:
            async with self._locks[isolation]:
                if isolation not in self._opened:
                    await self._open(call, isolation)
            assert isolation.worktree is not None
            yield isolation.worktree
        finally:
            self._users[isolation] -= 1
            # The call has its outcome by now, so a stop or a skip comes too late to take it away.
            with suppress(asyncio.CancelledError):
                await to_the_end(self._settle(call, isolation))

    async def reserve(self, call: Call, isolation: Isolation) -> None:
        """Names the branch to which a remote call's work will come back."""
        async with self._locks[isolation]:
            if isolation.worktree is None:
                isolation.worktree = replace(await self._plan(call), kept=False)

    async def _plan(self, call: Call) -> Worktree:
        state = self._recorder.state
        name = f"{state.run_id}/{call.id - state.started.last_inherited_call}"
        return await plan_worktree(call.scope.directory, self._parent, name)

    async def _open(self, call: Call, isolation: Isolation) -> None:
        if isolation.worktree is None:
            self._note(call, isolation, await self._plan(call))
            await self._recorder.journal.committed()
        assert isolation.worktree is not None
        self._note(call, isolation, await open_worktree(replace(isolation.worktree, host="")))
        self._opened.add(isolation)

    async def _settle(self, call: Call, isolation: Isolation) -> None:
        async with self._locks[isolation]:
            if isolation.worktree and not self._users[isolation] and not self.hurried:
                self._opened.discard(isolation)
                message = one_line(call.label or call.prompt, 72)
                self._note(call, isolation, await settle_worktree(isolation.worktree, message))

    def _note(self, call: Call, isolation: Isolation, worktree: Worktree) -> None:
        isolation.worktree = worktree
        self._recorder.record(WorktreeChanged(call.id, worktree))
