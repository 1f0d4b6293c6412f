"""The commit that worktrees start from by default."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from mcp_workflows.domain.events import BaseChosen
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.workspace.git.checkouts import find_checkout
from mcp_workflows.workspace.git.refs import read_head


class Bases:
    """A chain of runs reads each repository's `HEAD` once, so that the user is free to switch and commit."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._reading = anyio.Lock()
        self._was_used = False

    def is_first_use(self) -> bool:
        """True once, also among worktrees that are planned at the same time."""
        was_used, self._was_used = self._was_used, True
        return not was_used

    async def of(self, directory: Path) -> BaseChosen | None:
        """None if there is no repository or no commit."""
        if (checkout := find_checkout(directory)) is None:
            return None
        bases, top = self._recorder.state.bases, checkout.top
        async with self._reading:
            if str(top) not in bases and (head := await read_head(top)):
                self._recorder.record(BaseChosen(str(top), *head))
        return bases.get(str(top))

    @asynccontextmanager
    async def followed(self) -> AsyncIterator[None]:
        """Wraps a call that writes in the user's checkout.

        If that call moves `HEAD`, the script meant it to.
        """
        bases = self._recorder.state.bases
        before = {top: await read_head(Path(top)) for top in list(bases)}
        try:
            yield
        finally:
            for top, head in before.items():
                if (now := await to_the_end(read_head(Path(top)))) and now != head:
                    self._recorder.record(BaseChosen(top, *now))
