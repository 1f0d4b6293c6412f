"""The place of calls that work on this machine, and of those that only pretend to."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from anyio.abc import TaskGroup

from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.backend import AgentTask, Entry, Link, Reply
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.domain.worktree import Merge, Worktree
from mcp_workflows.workspace.commands.running import CommandResult, run_command
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.merging.queue import MergeGate, Resolver, merge_work
from mcp_workflows.workspace.merging.target import rewind
from mcp_workflows.workspace.worktrees.making import (
    has_setup,
    note_setup,
    open_worktree,
    plan_worktree,
    remove_worktree,
    settle_worktree,
)
from mcp_workflows.workspace.worktrees.scopes import enter_worktree

_GATE_OUTPUT_BYTES = 16 * 1024
_DRY_SECONDS = 10


class LocalPlace:
    """Calls work in the workspace itself, or in git worktrees beside it. Only this place runs commands."""

    gates_alone = True

    def __init__(self, tasks: TaskGroup | None = None, *, own_shell: bool = False) -> None:
        """`own_shell` is for coding agents, which may start commands themselves."""
        self._tasks, self._own_shell = tasks, own_shell

    def check(self, scope: Scope, *, has_worktree: bool, is_script_made: bool) -> None:
        """Any agent can work here."""

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        return await plan_worktree(directory, parent, name, base=base, branch=branch)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return await open_worktree(replace(worktree, host=""))

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        if worktree.setup and not has_setup(worktree):
            async with self.enter(scope, worktree) as inside:
                if complaint := await self._complaint("setup", worktree.setup, inside, link):
                    raise CallFailure(Cause.SETUP, f"The setup `{worktree.setup}` failed. It {complaint}")
            note_setup(worktree)

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        settled = await settle_worktree(worktree, message, keep=keep or worktree.is_target)
        if worktree.is_target:
            # Git would not let the user switch to a branch that is checked out there.
            await self.remove_worktree(settled, branch=False)
        return settled

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None:
        await remove_worktree(worktree, branch=branch)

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

    async def merge(
        self,
        target: Worktree,
        candidates: Sequence[Worktree],
        gate: MergeGate | None,
        resolve: Resolver | None,
        link: Link,
    ) -> Merge:
        old_tip, was_rewound = await rewind(target)
        if old_tip and not was_rewound:
            link.warn(
                f"{target.branch} was changed by hand, so the merge builds on it as it is. "
                "Whatever an earlier run landed there stays, even if this merge rejects or omits it."
            )
        merge = None
        try:
            merge = await merge_work(target, candidates, gate, resolve)
        finally:
            if was_rewound and not (merge and merge.commit == old_tip):
                link.warn(f"{target.branch} was made again from its base. Its old tip was {old_tip}.")
        return merge

    async def run_gate(self, task: AgentTask, reply: Reply, link: Link) -> None:
        assert task.gate is not None
        await self.check_work(task.gate, task.scope, link)

    async def check_work(self, gate: Gate, scope: Scope, link: Link) -> None:
        """Raises `CallFailure` with the gate's output unless it passes."""
        if complaint := await self._complaint("gate", gate.command, replace(scope, access=gate.access), link):
            raise CallFailure(Cause.GATE, f"The gate `{gate.command}` rejected the work. It {complaint}")

    async def _complaint(self, kind: str, command: str, scope: Scope, link: Link) -> str | None:
        """How a command that must pass ended, with its output, unless it passed."""
        result = await self.run_command(command, scope, link, scope.command_timeout)
        ending = "timed out" if result.timed_out else f"exited with code {result.code}"
        output = f"{result.stdout}\n{result.stderr}".strip()
        link.record(Entry("note", f"The {kind} `{command}` {ending}:\n{output}"))
        return (
            f"{ending}:\n{head_and_tail(output, _GATE_OUTPUT_BYTES)}"
            if result.code or result.timed_out
            else None
        )


class DryPlace(LocalPlace):
    """A dry run's place. It makes no worktree, runs no gate, and runs commands only to read."""

    def __init__(self, results: dict[object, CommandResult | str]) -> None:
        """A forecast's trials share `results`, so each command runs once. Text says why one failed."""
        super().__init__()
        self._results = results

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        return Worktree(
            str(directory), str(parent / name), branch or BRANCH_PREFIX + name, "HEAD", kept=False
        )

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        return worktree

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        """There is no folder to set up."""

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        return worktree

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

    async def merge(
        self,
        target: Worktree,
        candidates: Sequence[Worktree],
        gate: MergeGate | None,
        resolve: Resolver | None,
        link: Link,
    ) -> Merge:
        return Merge(target.branch, target.base, tuple(candidate.name for candidate in candidates), ())

    async def check_work(self, gate: Gate, scope: Scope, link: Link) -> None:
        """There is no work to check."""


async def _read_only(
    command: str, scope: Scope, seconds: float, stdin: str | None, env: Mapping[str, str] | None
) -> CommandResult | str:
    narrowed = replace(scope, access=Access.READ, grants=Grants(), scratch=None)
    try:
        result = await run_command(command, narrowed, timeout=seconds, stdin=stdin, env=env)
    except CallFailure:
        return "could not be run"
    if result.timed_out:
        return f"took over {seconds:g} s"
    # With more access, or after the commands before it had written, it might have passed.
    if result.denials or (result.code and scope.access is not Access.READ):
        return "was denied something" if result.denials else f"exited with code {result.code}"
    return result
