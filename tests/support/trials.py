"""Trial checkouts, as a run uses them."""

import contextlib
from pathlib import Path

from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.checks import Revision
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.trials import Trials
from tests.agents.contract import RecordingLink
from tests.support.repository import git, write_files


def commit_beside(project, files, parent="main"):
    """A commit on no branch, which leaves the checkout as it is. A file whose text is None is deleted."""
    folder = project.parent / "beside"
    git(project, "worktree", "add", "--quiet", "--detach", folder, parent)
    write_files(folder, {name: text for name, text in files.items() if text is not None})
    for name in (name for name, text in files.items() if text is None):
        (folder / name).unlink()
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--no-verify", "--message", "Change")
    commit = git(folder, "rev-parse", "HEAD")
    git(project, "worktree", "remove", "--force", folder)
    return commit


class Bench:
    """A run's trials, with mounts, with copies or at full access."""

    def __init__(self, ours: Path, way):
        self.parent, self.way = ours / "worktrees/run", way
        self.trials, self.link = Trials(self.parent), RecordingLink()
        self.hosts = ()

    def scope(self, project):
        ours, access = self.parent.parent.parent, Access.FULL if self.way == "full" else Access.WRITE
        folders = {"scratch": ours / "scratch", "caches": ours / "caches"}
        return Scope(project, (project,), access, grants=Grants(self.hosts), **folders)

    @contextlib.asynccontextmanager
    async def checkout(self, project, commit="main", setup=""):
        revision = Revision(str(project), git(project, "rev-parse", commit), setup)
        async with self.trials.checkout(revision, self.scope(project), self.link) as trial:
            assert self.way is None or bool(trial.scope.mounts) == (self.way == "mounts")
            yield trial

    async def output(self, project, command, commit="main", setup=""):
        async with self.checkout(project, commit, setup) as trial:
            result = await run_command(command, trial.scope)
        assert result.code == 0, result.stdout + result.stderr
        return result.stdout.strip()
