"""Runs a run's checks, and says what a gate makes of a commit or a folder."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import CheckResult, Gate, Judgement, Outcome, Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.checks import trouble, wording
from mcp_workflows.workspace.checks.edits import Edits, changed_among, changed_checks, edits_between
from mcp_workflows.workspace.checks.hearing import Hearing, needs_baseline
from mcp_workflows.workspace.checks.memory import Memory, Runs
from mcp_workflows.workspace.checks.missing_build import MissingBuilds
from mcp_workflows.workspace.checks.runner import CheckOrder, CheckRunner, local_runner
from mcp_workflows.workspace.checks.subject import Checker, Subject
from mcp_workflows.workspace.git.checkouts import find_checkout
from mcp_workflows.workspace.git.running import GitError, git_items
from mcp_workflows.workspace.git.uncommitted import commit_without_secrets, own_paths
from mcp_workflows.workspace.worktrees.trials import Trials

_MOST_UNTRACKED_BYTES = 20 << 20


class Judge:
    def __init__(self, trials: Trials, home: Home, config: Config, runner: CheckRunner | None = None) -> None:
        self._runner = runner or local_runner(trials, home, config)
        self._memory = Memory()
        self._missing_builds = MissingBuilds()

    async def require_build(self, gate: Gate, revision: Revision, scope: Scope, link: Link) -> None:
        """Call it before an agent is paid. Raises `CallFailure` if the gate needs a `setup` and has none."""
        with link.busy(), _as_unjudged():
            await self._require_build(self._checker(gate, scope, link), revision)

    async def _require_build(self, checker: Checker, revision: Revision | None) -> None:
        if revision and (complaint := await self._missing_builds.complaint(checker, revision)):
            raise CallFailure(Cause.UNJUDGED, complaint)

    async def check(
        self,
        commands: Sequence[str],
        revision: Revision | None,
        scope: Scope,
        link: Link,
        seconds: float | None = None,
        *,
        alone: bool = False,
    ) -> CheckResult:
        """With no revision, the check runs in the folder of `scope`, which must have been entered.

        Raises `CallFailure` if unjudged.

        `alone` is for a measurement: the commands run afresh, and no other check runs meanwhile.
        """
        checker = Checker(tuple(commands), scope, link, self._runner, self._memory)
        limits = [seconds or scope.command_timeout] * len(commands)
        with link.busy(), _as_unjudged():
            await self._require_build(checker, revision)
            if revision is None or alone:
                results = await self._runner.run(
                    CheckOrder(checker.commands, revision, limits, alone), scope, link
                )
            else:
                subject = await Subject.of(checker, revision)
                results = await subject.results(max(len(subject.runs.results) - 1, 0), limits)
        if results.failed_setup:
            raise CallFailure(Cause.SETUP, results.failed_setup)
        for command in results.commands:
            reason = trouble.trouble_of(command, "timeoutMs") if seconds else trouble.trouble_of(command)
            # A few tests that are refused something leave the results of the other tests good.
            if reason := reason or ("" if command.count("passed") else trouble.obstacle(command)):
                raise CallFailure(Cause.UNJUDGED, wording.unjudged(command, reason))
        return results.summary()

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        """`start` is the commit where the work began. `scope` is the call's scope in the user's checkout."""
        checker = self._checker(gate, scope, link)
        try:
            with link.busy(), _as_unjudged():
                await self._require_build(checker, revision)
                work = await Subject.of(checker, revision)
                base = await Subject.of(checker, replace(revision, commit=start))
                return await _hear(gate, checker, work, base, revision, start)
        except CallFailure as failure:
            outcome: Outcome = "failed" if failure.cause is Cause.PROTECTED else "unjudged"
            return Judgement(outcome, revision.commit, failure.message)

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        """Call it before an agent works in the user's own folder. It gives the `start` of that work."""
        snapshot = await _snapshot(gate, scope)
        if gate.protected and not snapshot:
            raise CallFailure(Cause.UNJUDGED, "A gate's `protect` needs a git repository with a commit.")
        start = f"{snapshot.commit if snapshot else ''}:{uuid.uuid4().hex}"
        if needs_baseline(gate):
            with link.busy(), _as_unjudged():
                checker = self._checker(gate, scope, link)
                await Subject(checker, None, self._memory[start, gate.commands]).as_baseline()
        return start

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        """Judges the folder of `scope` as it is now. The scope must have been entered."""
        checker, commit = self._checker(gate, scope, link), start.partition(":")[0]
        try:
            with link.busy(), _as_unjudged():
                snapshot = await _snapshot(gate, scope) if commit else None
                base: Subject | None = Subject(checker, None, self._memory[start, gate.commands])
                if base and not base.runs.latest:
                    # The folder has changed since, but git has its files.
                    base = await Subject.of(checker, replace(snapshot, commit=commit)) if snapshot else None
                return await _hear(gate, checker, Subject(checker, None, Runs()), base, snapshot, commit)
        except CallFailure as failure:
            if failure.cause is not Cause.UNJUDGED:
                raise
            return Judgement("unjudged", message=failure.message)

    def _checker(self, gate: Gate, scope: Scope, link: Link) -> Checker:
        return Checker(gate.commands, replace(scope, access=gate.access), link, self._runner, self._memory)


async def _hear(
    gate: Gate, checker: Checker, work: Subject, base: Subject | None, files: Revision | None, start: str
) -> Judgement:
    """`files` is the commit that holds the work, if git has one."""

    async def breach(commit: str) -> Judgement | None:
        if not files:
            return None
        changed = await changed_among(top, folder, start, commit, gate.protect)
        changed += await changed_checks(top, folder, start, commit, gate.protect_checks)
        if changed := list(dict.fromkeys(changed)):
            offered = work.revision.commit if work.revision else ""
            return Judgement("failed", offered, wording.changed_protected(gate, changed))
        return None

    edits = Edits()
    if files:
        top, folder = Path(files.repository), checker.folder_in(files.repository)
        if rejection := await breach(files.commit):
            return rejection
        edits = await edits_between(top, folder, start, files.commit, with_lines=gate.baseline)
    judgement = await Hearing(gate, work, base, edits, checker.scope.command_timeout, checker.link).verdict()
    for name in judgement.flaky:
        checker.link.warn(f"Flaky: {one_line(name, 200)} failed, and then passed on the same files.")
    has_regenerated = work.revision and judgement.commit != work.revision.commit
    return (has_regenerated and await breach(judgement.commit)) or judgement


async def _snapshot(gate: Gate, scope: Scope) -> Revision | None:
    """The folder's files as a commit on no branch. Only `protect` is worth copying large files into git."""
    checkout = find_checkout(scope.directory)
    if checkout is None or Path.home().is_relative_to(checkout.top):
        return None
    root = next((root for root in scope.roots if scope.directory.is_relative_to(root)), scope.directory)
    try:
        inside = root if root.is_relative_to(checkout.top) else checkout.top
        untracked = await git_items(inside, "ls-files", "--others", "--exclude-standard")
        if (
            not gate.protected
            and await to_thread.run_sync(_bytes_in, inside, untracked) > _MOST_UNTRACKED_BYTES
        ):
            return None
        _, commit, _ = await commit_without_secrets(checkout.top, inside, own_paths())
    except GitError:  # There is no commit yet.
        return None
    return Revision(str(checkout.top), commit)


def _bytes_in(folder: Path, names: Sequence[str]) -> int:
    return sum((folder / name).lstat().st_size for name in names if os.path.lexists(folder / name))


@contextlib.contextmanager
def _as_unjudged() -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.UNJUDGED, f"The check could not be run ({error})") from error
    except CallFailure as failure:
        if failure.cause is not Cause.COMMAND:
            raise
        raise CallFailure(Cause.UNJUDGED, failure.message) from failure
