"""`check()`: runs commands, and gives their results test by test."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.options import CheckOptions
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.engine.worktrees.target import Target


class CheckWork(Work):
    function = "check"
    # A check waits for a core and not for a slot, so that agents can go on.
    needs_slot = False
    options: CheckOptions

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        listed = (
            request.subject if isinstance(request.subject, list) and request.subject else [request.subject]
        )
        self._commands = tuple(map(self.read_text, listed))
        self.prompt = "\n".join(self._commands)
        self.options = options = self.read_options(CheckOptions)
        self.scope = self.scope_at(options.cwd, self.scope.access, "cwd")
        self.folder_option = "cwd" if options.cwd is not None else None
        if options.worktree is not None:
            self.worktree = context.worktrees.named(options.worktree, request.script)
        # A worktree's commit is checked in another folder.
        self.may_write = self.scope.access.can_write and self.worktree is None

    def key_parts(self) -> list[Any]:
        return [len(self._commands), *super().key_parts()]

    async def run(self, running: RunningCall) -> dict[str, Any]:
        link = running.link
        if self.worktree:
            await link.effects.before("command", Access.READ)
            return await self._results(await self._revision(self.worktree), self.scope, link)
        async with AsyncExitStack() as stack:
            if self.may_write:
                await stack.enter_async_context(
                    self.context.worktrees.around.writing_in_checkout(self.scope, running.link)
                )
            scope = await stack.enter_async_context(self.place.enter(self.scope, None))
            await link.before_tool("command")
            return await self._results(None, scope, link)

    async def _revision(self, tree: SharedWorktree) -> Revision:
        if isinstance(tree, Target):
            await tree.look(self.call.id, self.place, self.scope)
        worktree = await tree.saved(self.call.id, self.place)
        if worktree.unsaved:
            raise CallFailure(Cause.UNJUDGED, f"The check did not run. {worktree.note}")
        return replace(tree.revision, commit=worktree.tip)

    async def _results(self, revision: Revision | None, scope: Scope, link: Link) -> dict[str, Any]:
        options = self.options
        seconds = options.timeout_ms / 1000 if options.timeout_ms else None
        result = await self.place.run_check(
            self._commands, revision, scope, link, seconds, alone=options.alone
        )
        return result.as_value()
