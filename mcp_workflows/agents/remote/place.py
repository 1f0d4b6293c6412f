"""The place of calls that work on Temporal workers. Here a worktree is only a branch."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from anyio.abc import TaskGroup

from mcp_workflows.agents.remote.errand import Errand
from mcp_workflows.agents.remote.git_transport import failing_as
from mcp_workflows.agents.remote.messages import CheckJob, GitJob, HookJob, SetupJob, ShellJob
from mcp_workflows.agents.remote.snapshots import without_secrets
from mcp_workflows.agents.remote.workers import RemoteWorkers
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Gate, Judgement, Revision
from mcp_workflows.domain.command_result import CommandResult
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.checks.judge import Judge
from mcp_workflows.workspace.checks.results import Results
from mcp_workflows.workspace.checks.runner import CheckOrder, CheckRunner, local_runner
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, branch_tip, changed_files, checked_out_at
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.git.uncommitted import carried_by
from mcp_workflows.workspace.local_place import LocalPlace
from mcp_workflows.workspace.worktrees.hooks import hook_of
from mcp_workflows.workspace.worktrees.making import remove_worktree, settle_worktree
from mcp_workflows.workspace.worktrees.trial_checkout import users_checkout
from mcp_workflows.workspace.worktrees.trials import Trials

_SOME_WORKER = "a worker"
# What only the worker that has the folder can know.
_FACTS = (
    *("unsaved", "nested", "overlooked", "ignored", "with_secrets", "edited_includes"),
    *("only_in_reflog", "remark"),
)


class RemotePlace(LocalPlace):
    """Only `shell()`, `git()` and `check()` without a worktree stay here: they are about the user's files."""

    def __init__(self, workers: RemoteWorkers, trials: Trials, judge: Judge, tasks: TaskGroup) -> None:
        super().__init__(trials, judge, tasks)
        self._workers = workers

    async def spare_checks(self) -> int:
        return await (await self._workers.dispatcher()).idle_checkers()

    async def plan_worktree(
        self, directory: Path, parent: Path, name: str, *, base: str | None, branch: str | None
    ) -> Worktree:
        planned = await super().plan_worktree(directory, parent, name, base=base, branch=branch)
        if planned.carried:
            with failing_as("The uncommitted work could not be read"):
                clean = await without_secrets(Path(planned.repository), f"{planned.base}^", planned.base)
            planned = replace(planned, base=clean.commit, secret_files=planned.secret_files + clean.withheld)
        return replace(planned, host=_SOME_WORKER)

    async def open_worktree(self, worktree: Worktree) -> Worktree:
        worktree = await self._without_folder(worktree)
        with failing_as(f"The branch {worktree.branch} could not be made"):
            if await branch_tip(Path(worktree.repository), worktree.branch) is None:
                await _set_branch(worktree, worktree.tip, "")
            else:
                await _check_free(worktree)
        return replace(worktree, kept=True, host=worktree.host or _SOME_WORKER)

    async def set_up(self, worktree: Worktree, scope: Scope, link: Link) -> None:
        holding = self._workers.holdings[worktree.path]
        holding.setup_access = scope.access
        if worktree.setup and not holding.is_set_up:
            await self._workers.do(Errand(SetupJob(), scope, link, worktree, worktree.name))
            holding.is_set_up = True

    async def save_worktree(self, worktree: Worktree, message: str, *, keep: bool) -> Worktree:
        if Path(worktree.path).exists():
            return await super().save_worktree(worktree, message, keep=keep)
        holding = self._workers.holdings[worktree.path]
        keep = keep or worktree.is_target or holding.has_more_than_its_branch
        settled = await settle_worktree(worktree, message, keep=keep)
        if settled.unsaved:
            return settled
        known = holding.saved or worktree
        host = holding.holder.name if holding.holder else worktree.host
        facts = {name: getattr(known, name) for name in _FACTS}
        settled = replace(settled, **facts, kept=settled.kept or keep, host=host)
        if worktree.is_target or not settled.kept:
            await self._workers.release(worktree)
        return settled

    async def move_worktree(self, worktree: Worktree, commit: str) -> Worktree:
        worktree = await self._without_folder(worktree)
        with failing_as(f"The branch {worktree.branch} could not be brought up to date"):
            await _check_free(worktree)
            await _set_branch(worktree, commit)
            changed = await changed_files(Path(worktree.repository), worktree.base, commit)
        return replace(worktree, kept=True, commit=commit, changed_files=tuple(changed))

    async def remove_worktree(self, worktree: Worktree, *, branch: bool) -> None:
        await remove_worktree(worktree, branch=branch)
        await self._workers.release(worktree)

    def enter(self, scope: Scope, worktree: Worktree | None) -> AbstractAsyncContextManager[Scope]:
        return nullcontext(scope) if worktree else super().enter(scope, None)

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
        if worktree is None:
            return await super().run_command(command, scope, link, seconds, stdin, env)
        job = ShellJob(command, seconds, stdin, None if env is None else dict(env))
        return await self._command(
            Errand(job, scope, link, worktree, message if scope.access.can_write else None)
        )

    async def query_git(
        self, arguments: Sequence[str], scope: Scope, link: Link, worktree: Worktree | None
    ) -> CommandResult:
        if worktree is None:
            return await super().query_git(arguments, scope, link, None)
        return await self._command(Errand(GitJob(tuple(arguments)), scope, link, worktree))

    async def judge_draft(self, gate: Gate, worktree: Worktree, scope: Scope, link: Link) -> Judgement:
        """The agent's edits so far are on the branch."""
        with failing_as(f"The branch {worktree.branch} could not be read"):
            tip = await branch_tip(Path(worktree.repository), worktree.branch) or worktree.tip
        return await self.judge(
            gate, Revision(worktree.repository, tip, worktree.setup), worktree.base, scope, link
        )

    async def run_hooks(self, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        with failing_as("The pre-commit hook could not be looked for"):
            if await hook_of(await users_checkout(Path(revision.repository))) is None:
                return Judgement("passed", revision.commit)
        result = await self._workers.do(Errand(HookJob(), scope, link, revision, since=start))
        assert result.judgement is not None
        return result.judgement

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        return (await (await self._workers.dispatcher()).shipping.snapshot(scope)).commit

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        """Judges the folder's snapshot, and brings back the tracked files that the gate regenerates."""
        shipping = (await self._workers.dispatcher()).shipping
        top, snapshot = await shipping.top(scope.directory), await shipping.snapshot(scope)
        # A start that was noted on this machine has more after its commit.
        start = start.partition(":")[0] or snapshot.head
        judgement = await self.judge(gate, Revision(str(top), snapshot.commit), start, scope, link)
        if judgement.commit != snapshot.commit:
            await shipping.apply(top, snapshot.commit, judgement.commit)
        return replace(judgement, commit="")

    async def _command(self, errand: Errand) -> CommandResult:
        result = (await self._workers.do(errand)).command
        assert result is not None
        return result

    async def _without_folder(self, worktree: Worktree) -> Worktree:
        """A run on this machine may have left a folder, which a worker's commits would leave behind."""
        if not Path(worktree.path).exists():
            return worktree
        saved = await settle_worktree(worktree, worktree.name, keep=True)
        if saved.unsaved or saved.off_branch:
            raise CallFailure(
                Cause.WORKTREE,
                f"The folder {saved.path} holds more than its branch, so its work cannot go on on a worker. "
                f"{saved.note} Commit or remove that, or run without [temporal].",
            )
        await remove_worktree(saved)
        return replace(saved, dirty=worktree.dirty, host=_SOME_WORKER)


class _RemoteRunner:
    def __init__(self, workers: RemoteWorkers, here: CheckRunner) -> None:
        self._workers, self._here = workers, here

    async def run(self, order: CheckOrder, scope: Scope, link: Link) -> Results:
        if order.revision is None or await _cannot_travel(order.revision):
            return await self._here.run(order, scope, link)
        job = CheckJob(order.commands, tuple(order.limits), order.alone)
        results = (await self._workers.do(Errand(job, scope, link, order.revision))).results
        assert results is not None
        return results


async def _cannot_travel(revision: Revision) -> bool:
    """Whether a revision has the user's ignored files or secrets, as in the search for a missing build."""
    top, commit = Path(revision.repository), revision.commit
    if revision.borrowed or not await carried_by(top, commit):
        return bool(revision.borrowed)
    return (await without_secrets(top, f"{commit}^", commit)).commit != commit


async def _check_free(worktree: Worktree) -> None:
    if checkouts := await checked_out_at(Path(worktree.repository), worktree.branch):
        raise GitError(f"it is checked out in {checkouts[0]}. Switch to another branch there")


async def _set_branch(worktree: Worktree, commit: str, *old: str) -> None:
    ref = f"refs/heads/{worktree.branch}"
    await git(Path(worktree.repository), *OUR_IDENTITY, "update-ref", "--no-deref", ref, commit, *old)


@asynccontextmanager
async def remote_place(
    workers: RemoteWorkers, folders: AllowedFolders, run_id: str
) -> AsyncIterator[RemotePlace]:
    trials = Trials(folders.home.worktrees / run_id)
    runner = _RemoteRunner(workers, local_runner(trials, folders.home, folders.config))
    try:
        async with workers, task_group() as tasks:
            yield RemotePlace(workers, trials, Judge(trials, folders.home, folders.config, runner), tasks)
    finally:
        await trials.close()
