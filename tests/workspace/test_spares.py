"""A worktree that is made from an earlier one's files is as a new checkout would be."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from mcp_workflows.workspace.worktrees.making import (
    open_worktree,
    plan_worktree,
    remove_leftovers,
    remove_worktree,
    settle_worktree,
)
from mcp_workflows.workspace.worktrees.spares import Spares
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio

FILES = {".gitignore": "built/\n", "a.txt": "one\n", "src/b.txt": "two\n", "src/still.txt": "still\n"}


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "repository", FILES)


@pytest.fixture
def spares(tmp_path):
    return Spares(tmp_path / "worktrees/run")


@pytest.fixture
def opened(tmp_path, project, spares):
    async def make(name):
        return await open_worktree(
            await plan_worktree(project, tmp_path / "worktrees", f"run/{name}"), spares
        )

    return make


def contents(top):
    paths = (path for path in Path(top).rglob("*") if path != Path(top, ".git"))
    return {
        str(path.relative_to(top)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
    }


def edit_in_secret(top):
    before = (top / "a.txt").stat()
    git(top, "update-index", "--skip-worktree", "a.txt")
    write_files(top, {"a.txt": "eno\n"})
    os.utime(top / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))


def link_folder(top):
    shutil.rmtree(top / "src")
    (top / "src").symlink_to(top.parent)


LEFT = {
    "edits": lambda top: write_files(top, {"a.txt": "uno\n", "new/c.txt": "", "built/out": ""}),
    "a deletion": lambda top: shutil.rmtree(top / "src"),
    "an edit that the index hides": edit_in_secret,
    "a repository in a tracked folder": lambda top: git(top / "src", "init", "--quiet"),
    "a new repository": lambda top: git(top, "init", "--quiet", "inner"),
    **({} if sys.platform == "win32" else {"a link": link_folder}),
    **({} if sys.platform == "win32" else {"a read-only folder": lambda top: (top / "src").chmod(0o555)}),
}


@pytest.mark.parametrize("left", LEFT)
async def test_nothing_of_the_earlier_worktree_shows(opened, spares, left):
    first = await opened(1)
    fresh = contents(first.path)
    LEFT[left](Path(first.path))
    await remove_worktree(first, branch=True, spares=spares)
    second = await opened(2)
    assert contents(second.path) == fresh
    assert not (await settle_worktree(second, "Fix")).kept


async def test_only_what_differs_is_written(project, opened, spares):
    first = await opened(1)
    before = Path(first.path, "src/still.txt").stat()
    await remove_worktree(first, branch=True, spares=spares)
    write_files(project, {"a.txt": "later\n"})
    git(project, "commit", "--quiet", "--all", "--message", "Later")
    top = Path((await opened(2)).path)
    assert (top / "a.txt").read_text() == "later\n"
    assert (top / "src/still.txt").stat().st_mtime_ns == before.st_mtime_ns


async def test_new_rules_for_line_ends_reach_every_file(project, opened, spares):
    await remove_worktree(await opened(1), branch=True, spares=spares)
    write_files(project, {".gitattributes": "*.txt eol=crlf\n"})
    git(project, "add", ".gitattributes")
    git(project, "commit", "--quiet", "--message", "Later")
    assert Path((await opened(2)).path, "src/still.txt").read_bytes() == b"still\r\n"


@pytest.mark.parametrize("is_killed", [False, True])
async def test_no_spare_is_left(tmp_path, opened, spares, is_killed):
    await remove_worktree(await opened(1), branch=True, spares=spares)
    remove_leftovers(tmp_path / "worktrees/run") if is_killed else await spares.close()
    assert not (tmp_path / "worktrees/run").exists()
