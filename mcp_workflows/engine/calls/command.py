"""`shell()` and `git()`."""

from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.command_result import CommandResult
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.options import GitOptions, ShellOptions
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import WORKING_TREE, Worktree
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import FailureWithValue, RunningCall
from mcp_workflows.workspace.commands.git_queries import check_git_arguments


class _CommandWork(Work):
    options: ShellOptions | GitOptions
    # The setting that gives the command more time.
    time_setting: str

    def _locate(self) -> None:
        options = self.options
        self.scope = self.scope_at(options.cwd, self.scope.access, "cwd")
        self.folder_option = "cwd" if options.cwd is not None else None
        if options.worktree is not None:
            self.worktree = self.context.worktrees.named(options.worktree, self.request.script)

    async def run(self, running: RunningCall) -> dict[str, Any]:
        tree, worktree = self.worktree, None
        async with AsyncExitStack() as stack:
            if tree:
                self._warn_of_forecast(running.link)
                await self.note_setup(running)
                worktree = await stack.enter_async_context(tree.visited(self.visit(running)))
            elif self.may_write:
                await stack.enter_async_context(
                    self.context.worktrees.around.writing_in_checkout(self.scope, running.link)
                )
            scope = await stack.enter_async_context(self.place.enter(self.scope, worktree))
            result = await self._result(scope, worktree, running)
        value: dict[str, Any] = {"code": result.code, "stdout": result.stdout, "stderr": result.stderr}
        value["truncated"] = result.truncated
        if result.denials:
            value["denied"] = [asdict(denial) for denial in result.denials]
        if result.timed_out:
            message = (
                f"The command timed out after {self._seconds:g} s and was killed. "
                f"Allow more with {self.time_setting}."
            )
            raise FailureWithValue(
                Cause.TIMEOUT, message, {**value, "stderr": f"{result.stderr}\n{message}".lstrip()}
            )
        return value

    def settle(self, outcome: CallFinished) -> None:
        if (
            isinstance(outcome.value, dict)
            and outcome.value.get("truncated")
            and not self.options.allow_truncated
        ):
            self.context.recorder.doubt(
                f"The output of {self.title!r} was too long, so the script got it without its middle. "
                "Narrow it, or pass allowTruncated: true and look at truncated.",
                self.call.line,
            )

    @property
    def _seconds(self) -> float:
        return self.scope.command_timeout

    async def _result(self, scope: Scope, worktree: Worktree | None, running: RunningCall) -> CommandResult:
        raise NotImplementedError

    def _warn_of_forecast(self, link: Link) -> None:
        base = self.worktree and self.worktree.base
        if (
            self.context.plan.settings.dry_run
            and isinstance(base, str)
            and base not in ("HEAD", WORKING_TREE)
        ):
            link.warn(
                f"The forecast rests on commands run in the workspace, not on the base {one_line(base, 80)}."
            )


class ShellWork(_CommandWork):
    function, time_setting = "shell", "timeoutMs"
    can_find_edits = True
    options: ShellOptions

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        self.prompt, self.options = self.read_text(request.subject), self.read_options(ShellOptions)
        self.may_write = self.scope.access is not Access.READ
        self._locate()

    @property
    def _seconds(self) -> float:
        return self.options.timeout_ms / 1000 if self.options.timeout_ms else self.scope.command_timeout

    async def _result(self, scope: Scope, worktree: Worktree | None, running: RunningCall) -> CommandResult:
        await running.link.before_tool("command")
        options = self.options
        return await self.place.run_command(
            self.prompt,
            scope,
            running.link,
            self._seconds,
            options.stdin,
            options.env,
            worktree=worktree,
            message=self.visit(running).message,
        )


class GitWork(_CommandWork):
    function, time_setting = "git", "command_timeout_seconds"

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        self._arguments = self.read_words("its arguments")
        check_git_arguments(self._arguments)
        self.options = self.read_options(GitOptions)
        self._locate()

    async def _result(self, scope: Scope, worktree: Worktree | None, running: RunningCall) -> CommandResult:
        await running.link.before_tool("git")
        return await self.place.query_git(self._arguments, scope, running.link, worktree)
