import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.checks import Gate, Revision
from mcp_workflows.workspace.checks.judge import Judge
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.worktrees.trials import Trials
from tests.agents.contract import RecordingLink
from tests.support.repository import git, make_repository
from tests.support.trials import commit_beside


class Court:
    """A project, and the judge of one run on it."""

    def __init__(self, project, ours):
        self.project, self.link, self.trials = project, RecordingLink(), Trials(ours / "worktrees/run")
        self.scratch, self.caches = ours / "scratch", ours / "caches"
        self.judge = Judge(self.trials, Home.locate(), Config())
        self.seconds = 100

    @property
    def scope(self):
        folders = {"scratch": self.scratch, "caches": self.caches}
        return Scope(self.project, (self.project,), Access.WRITE, command_timeout=self.seconds, **folders)

    @property
    def runs(self):
        return sum(note.startswith("The check") for note in self.link.texts("note"))

    def start(self, files):
        make_repository(self.project, files)

    def commit(self, files):
        return commit_beside(self.project, files) if files else git(self.project, "rev-parse", "main")

    async def check(self, *commands, seconds=None):
        """In the project's own folder."""
        async with call_session(self.scope) as scope:
            return await self.judge.check(commands, None, scope, self.link, seconds)

    async def verdict(self, command, work, setup="", **rules):
        """`work` is a commit, or the files that differ from main."""
        gate = Gate((command,) if isinstance(command, str) else command, Access.WRITE, **rules)
        revision = Revision(str(self.project), work if isinstance(work, str) else self.commit(work), setup)
        return await self.judge.judge(gate, revision, self.commit({}), self.scope, self.link)


@pytest.fixture
async def court(project, tmp_path, scrubbed_environment):
    court = Court(project, tmp_path.resolve() / "ours")
    yield court
    await court.trials.close()
