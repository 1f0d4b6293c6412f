import shutil

import pytest

from mcp_workflows.workspace.git.changes import edited_since
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio


def now(tmp_path):
    """A moment by the file system's own coarse clock, which has since moved on."""
    clock = tmp_path / "clock"
    clock.touch()
    moment = clock.stat().st_mtime
    while clock.stat().st_mtime == moment:
        clock.touch()
    return moment


@pytest.fixture(params=["git", "no git"])
def workspace(request, project):
    if request.param == "no git":
        shutil.rmtree(project / ".git")
    return project


async def test_only_later_edits_are_found(tmp_path, workspace):
    write_files(workspace, {"earlier": "", "moved": ""})
    moment = now(tmp_path)
    assert await edited_since(workspace, moment, []) == []
    write_files(workspace, {"src/app.py": "x = 2\n", "é new": "", "runs/a/journal": ""})
    (workspace / "moved").rename(workspace / "src/moved")
    assert await edited_since(workspace, moment, [workspace / "runs"]) == ["src/app.py", "src/moved", "é new"]


async def test_a_deleted_file_that_git_never_knew_shows_as_its_folder(tmp_path, workspace):
    write_files(workspace, {"src/draft": ""})
    moment = now(tmp_path)
    (workspace / "src/draft").unlink()
    assert await edited_since(workspace, moment, []) == ["src/"]


async def test_deletions_are_named_also_once_staged(tmp_path, project):
    moment = now(tmp_path)
    (project / "notes.txt").unlink()
    git(project, "rm", "src/app.py")
    assert await edited_since(project, moment, []) == ["notes.txt", "src/app.py"]


async def test_ignored_files_commits_and_other_folders_do_not_count(tmp_path, project):
    moment = now(tmp_path)
    write_files(project, {"src/debug.log": ""})
    git(project, "commit", "--allow-empty", "--message", "Nothing")
    assert await edited_since(project, moment, []) == []
    write_files(project, {"notes.txt": "edited"})
    assert await edited_since(project / "src", moment, []) == []


async def test_only_a_few_are_listed(tmp_path, workspace):
    moment = now(tmp_path)
    write_files(workspace, {f"file{number}": "" for number in range(50)})
    assert len(await edited_since(workspace, moment, [])) == 5
