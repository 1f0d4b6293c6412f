"""Some commands and the files that they check. A tree is run once, however many ask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Revision
from mcp_workflows.workspace.checks.memory import Memory, Runs
from mcp_workflows.workspace.checks.results import Results
from mcp_workflows.workspace.checks.runner import CheckOrder, CheckRunner
from mcp_workflows.workspace.git.objects import tree_of
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import git


@dataclass(frozen=True)
class Checker:
    """One call's commands, with the runner and the memory of its run."""

    commands: tuple[str, ...]
    scope: Scope
    link: Link
    runner: CheckRunner
    memory: Memory

    def folder_in(self, repository: str) -> str:
        directory = self.scope.directory
        return directory.relative_to(repository).as_posix() if directory.is_relative_to(repository) else "."

    async def runs_of(self, revision: Revision) -> Runs:
        tree = await tree_of(Path(revision.repository), revision.commit)
        where = (revision.repository, self.folder_in(revision.repository), self.scope.access)
        return self.memory[tree, self.commands, revision.setup, where]


class Subject:
    def __init__(self, checker: Checker, revision: Revision | None, runs: Runs) -> None:
        """Without a revision, the subject is the folder of the checker's scope."""
        self._checker, self.revision, self.runs = checker, revision, runs

    @classmethod
    async def of(cls, checker: Checker, revision: Revision) -> "Subject":
        return cls(checker, revision, await checker.runs_of(revision))

    async def results(self, attempt: int = 0, limits: Sequence[float] | None = None) -> Results:
        """The results of the first run, or of a later one. A run that was cut short does not count."""
        async with self.runs.running:
            if attempt >= len(self.runs.results):
                results = await self._run(limits)
                if results.was_cut_short:
                    return results
                await self._keep(results)
            kept = self.runs.results[attempt]
        return await self._for_this_commit(*kept)

    async def as_baseline(self) -> Results:
        async with self.runs.running:
            if self.runs.latest is None:
                results = await self._run(None)
                if any(each.trouble for each in results.commands):
                    results = await self._run(None)
                if results.was_cut_short:
                    self.runs.partial = results
                else:
                    await self._keep(results)
        assert self.runs.latest
        return self.runs.latest

    async def _run(self, limits: Sequence[float] | None) -> Results:
        checker = self._checker
        limits = limits or [checker.scope.command_timeout] * len(checker.commands)
        order = CheckOrder(checker.commands, self.revision, limits)
        return await checker.runner.run(order, checker.scope, checker.link)

    async def _keep(self, results: Results) -> None:
        self.runs.results.append((self.revision.commit if self.revision else "", results))
        if self.revision and results.regenerated:
            # The regenerated commit has the files that the commands left, so these results are its results
            # too.
            left = await self._checker.runs_of(replace(self.revision, commit=results.regenerated))
            if len(left.results) == len(self.runs.results) - 1:
                left.results.append((results.regenerated, replace(results, regenerated="")))

    async def _for_this_commit(self, ran_on: str, results: Results) -> Results:
        """Another commit may have the same tree, and what was regenerated must be a child of this one."""
        if not self.revision or not results.regenerated or ran_on == self.revision.commit:
            return results
        top, child = Path(self.revision.repository), results.regenerated
        subject = await git(top, "log", "-1", "--no-show-signature", "--format=%s", child, "--")
        options = ("--no-gpg-sign", "-p", self.revision.commit, "-m", subject, f"{child}^{{tree}}")
        return replace(results, regenerated=await git(top, *OUR_IDENTITY, "commit-tree", *options))
