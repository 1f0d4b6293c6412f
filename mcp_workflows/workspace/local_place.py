"""The place of calls that work on this machine, and of those that only pretend to."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from anyio import to_thread
from anyio.abc import TaskGroup

from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import CheckResult, Gate, Judgement, Revision
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import all_of, task_group, to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.checks.judge import Judge
from mcp_workflows.workspace.checks.rehearsal import rehearse
from mcp_workflows.workspace.commands.git_queries import query_git
from mcp_workflows.workspace.commands.running import CommandResult, run_command
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.running import failing_as
from mcp_workflows.workspace.worktrees.drafts import commit_draft
from mcp_workflows.workspace.worktrees.hooks import run_pre_commit_hook
from mcp_workflows.workspace.worktrees.making import (
    has_setup,
    move_worktree,
    note_setup,
    open_worktree,
    plan_worktree,
    remove_worktree,
    settle_worktree,
)
from mcp_workflows.workspace.worktrees.scopes import enter_worktree
from mcp_workflows.workspace.worktrees.setup import run_setup
from mcp_workflows.workspace.worktrees.spares import Spares, remove_spares
from mcp_workflows.workspace.worktrees.trials import Trials

_DRY_SECONDS = 10


class LocalPlace:
    """Calls work in the workspace itself, or in git worktrees beside it."""

    def __init__(
        self,
        trials: Trials,
        judge: Judge,
        tasks: TaskGroup | None = None,
        spares: Spares | None = None,
        *,
        own_shell: bool = False,
    ) -> None:
        """`own_shell` is for coding agents, which may start commands themselves."""
        self._trials, self._judge, self._tasks, self._own_shell = trials, judge, tasks, own_shell
        self._spares = spares

    def for_coding_agents(self) -> "LocalPlace":
        return LocalPlace(self._trials, self._judge, spares=self._spares, own_shell=True)

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        return await plan_worktree(directory, parent, name, base=base, branch=branch)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return await open_worktree(replace(worktree, host=""), self._spares)

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        if worktree.setup and not has_setup(worktree):
            async with self.enter(scope, worktree) as inside:
                await run_setup(worktree.setup, inside, link)
            await to_thread.run_sync(note_setup, worktree)

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        settled = await settle_worktree(
            worktree, message, keep=keep or worktree.is_target, spares=self._spares
        )
        if worktree.is_target:
            # Git would not let the user switch to a branch that is checked out there.
            await self.remove_worktree(settled, branch=False)
        return settled

    async def move_worktree(self, worktree: Worktree, commit: str) -> Worktree:
        moved = await move_worktree(worktree, commit)
        if worktree.is_target:
            await self.remove_worktree(moved, branch=False)
        return moved

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None:
        await remove_worktree(worktree, branch=branch, spares=self._spares)

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        if worktree:
            return self._enter_worktree(scope, worktree)
        if not os.path.isdir(scope.directory):  # noqa: PTH112
            raise CallFailure(Cause.COMMAND, f"Its folder {scope.directory} is gone. Make it again.")
        return call_session(scope, self._tasks)

    @asynccontextmanager
    async def _enter_worktree(self, scope: Scope, worktree: Worktree) -> AsyncIterator[Scope]:
        async with call_session(await enter_worktree(worktree, scope, own_shell=self._own_shell)) as inside:
            yield inside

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
        reaching = partial(link.before_tool, "outside")
        result = await run_command(
            command, scope, timeout=seconds, stdin=stdin, env=env, before_reaching=reaching
        )
        for denial in result.denials:
            link.denied(denial)
        if result.reached_host:
            await link.before_tool("outside")
        return result

    async def query_git(
        self, arguments: Sequence[str], scope: Scope, link: Link, worktree: Worktree | None
    ) -> CommandResult:
        try:
            return await query_git(arguments, scope)
        except Refusal as refusal:
            raise CallFailure(Cause.COMMAND, str(refusal)) from None

    async def spare_checks(self) -> int:
        """A check that may not be needed would take a core from one that is."""
        return 0

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        return await self._judge.judge(gate, revision, start, scope, link)

    async def judge_draft(self, gate: Gate, worktree: Worktree, scope: Scope, link: Link) -> Judgement:
        with failing_as("The work could not be committed for its check"):
            revision = Revision(worktree.repository, await commit_draft(worktree), worktree.setup)
        return await self.judge(gate, revision, worktree.base, scope, link)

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
        return await self._judge.check(commands, revision, scope, link, seconds, alone=alone)

    async def require_build(self, gate: Gate, revision: Revision, scope: Scope, link: Link) -> None:
        await self._judge.require_build(gate, revision, scope, link)

    async def run_hooks(self, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        try:
            hook = await run_pre_commit_hook(self._trials, revision, start, scope, link)
        except CallFailure as failure:
            if failure.cause not in (Cause.SETUP, Cause.UNJUDGED):
                raise
            return Judgement(
                "failed" if failure.cause is Cause.SETUP else "unjudged", revision.commit, failure.message
            )
        if hook.passed:
            return Judgement("passed", hook.commit)
        return Judgement(
            "failed", hook.commit, f"The project's pre-commit hook rejected the work:\n{hook.output}"
        )

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        return await self._judge.start_in_folder(gate, scope, link)

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        return await self._judge.judge_folder(gate, start, scope, link)


@asynccontextmanager
async def local_place(
    folders: AllowedFolders, run_id: str, resumed: str | None = None
) -> AsyncIterator[LocalPlace]:
    """The place of one run. Its trial checkouts and spare files are removed when the block ends."""
    folder = folders.home.worktrees / run_id
    trials, spares = Trials(folder), Spares(folder)
    if resumed:
        await to_thread.run_sync(remove_spares, folders.home.worktrees / resumed)
    try:
        async with task_group() as tasks:
            yield LocalPlace(trials, Judge(trials, folders.home, folders.config), tasks, spares)
    finally:
        await to_the_end(all_of(trials.close, spares.close))


class DryPlace(LocalPlace):
    """A dry run's place. It makes no worktree, runs no gate, and runs commands only to read."""

    def __init__(self, results: dict[object, Any]) -> None:
        """A forecast's trials share `results`, so each command runs once. Text says why one failed."""
        self._results = results

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        return Worktree(
            str(directory), str(parent / name), branch or BRANCH_PREFIX + name, "HEAD", kept=False
        )

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return replace(worktree, kept=False)

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        """There is no folder to set up."""

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        return replace(worktree, kept=False, dirty=False)

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        return nullcontext(scope)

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
        asked = (command, scope.directory, stdin, repr(env))
        if asked not in self._results:
            self._results[asked] = await _read_only(command, scope, min(seconds, _DRY_SECONDS), stdin, env)
        if isinstance(result := self._results[asked], CommandResult):
            if withheld := [name for name in scope.granted.pass_env if name in command]:
                link.warn(f"The forecast rests on `{one_line(command, 80)}` run without {withheld[0]}.")
            return result
        link.warn(
            f"The forecast rests on an empty answer and code 0 for `{one_line(command, 80)}`, "
            f"which {result} when tried at read access. The real run may make more calls."
        )
        return CommandResult(0, "", "")

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None:
        """A dry run never made the worktree."""

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        return Judgement("passed", revision.commit)

    async def judge_draft(self, gate: Gate, worktree: Worktree, scope: Scope, link: Link) -> Judgement:
        return Judgement("passed", worktree.tip)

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
        asked = (tuple(commands), scope.directory)
        if asked not in self._results:
            limit = min(seconds or _DRY_SECONDS, _DRY_SECONDS)
            self._results[asked] = await rehearse(commands, _narrowed(scope), limit) or ""
        if isinstance(result := self._results[asked], CheckResult):
            return result
        link.warn(
            f"The forecast rests on a pass for `{one_line('; '.join(commands), 80)}`, which gave no results "
            f"in {_DRY_SECONDS} s at read access. The real run may make more calls."
        )
        return CheckResult(True, 0)

    async def require_build(self, gate: Gate, revision: Revision, scope: Scope, link: Link) -> None:
        """No gate will run."""

    async def run_hooks(self, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        return Judgement("passed", revision.commit)

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        return ""

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        return Judgement("passed")


def _narrowed(scope: Scope) -> Scope:
    return replace(scope, access=Access.READ, grants=Grants(), scratch=None)


async def _read_only(
    command: str, scope: Scope, seconds: float, stdin: str | None, env: Mapping[str, str] | None
) -> CommandResult | str:
    try:
        result = await run_command(command, _narrowed(scope), timeout=seconds, stdin=stdin, env=env)
    except CallFailure:
        return "could not be run"
    if result.timed_out:
        return f"took over {seconds:g} s"
    # With more access, or after the commands before it had written, it might have passed.
    if result.denials or (result.code and scope.access is not Access.READ):
        return "was denied something" if result.denials else f"exited with code {result.code}"
    return result
