"""What is read from git's files, or remembered, is what git itself would say now."""

import pytest

from mcp_workflows.workspace.git.refs import branch_tip, changed_files, checked_out_at, missing_identity
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio


def commit(project, name):
    write_files(project, {name: ""})
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message", name)
    return git(project, "rev-parse", "HEAD")


async def test_a_branch_is_found_however_git_stores_it(project):
    old = git(project, "rev-parse", "HEAD")
    for name in ("packed", "group/packed", "moved", "größe"):
        git(project, "branch", name)
    git(project, "pack-refs", "--all")
    new = commit(project, "new")
    git(project, "branch", "--force", "moved")
    git(project, "symbolic-ref", "refs/heads/alias", "refs/heads/moved")
    expected = {"packed": old, "group/packed": old, "größe": old, "moved": new, "alias": new}
    expected |= dict.fromkeys(("group", "pack", "moved/more", "../../HEAD", "main~1"))
    assert {name: await branch_tip(project, name) for name in expected} == expected


async def test_a_branch_is_checked_out_also_through_an_alias(tmp_path, project):
    git(project, "branch", "other")
    assert await checked_out_at(project, "other") == []
    git(project, "symbolic-ref", "refs/heads/alias", "refs/heads/other")
    git(project, "worktree", "add", "--quiet", "--detach", tmp_path / "second")
    git(tmp_path / "second", "symbolic-ref", "HEAD", "refs/heads/alias")
    assert await checked_out_at(project, "other") == [tmp_path / "second"]


async def test_a_name_that_moves_is_not_remembered(project):
    start = git(project, "rev-parse", "HEAD")
    commit(project, "one")
    assert await changed_files(project, start, "main") == ["one"]
    commit(project, "two")
    assert await changed_files(project, start, "main") == ["one", "two"]


@pytest.mark.parametrize("is_included", [False, True])
async def test_a_change_of_the_config_is_seen(tmp_path, project, is_included):
    git(project, "config", "user.useConfigOnly", "true")
    where = ["--file", tmp_path / "more"] if is_included else []
    if is_included:
        git(project, "config", "include.path", tmp_path / "more")
    assert await missing_identity(project)
    git(project, "config", *where, "user.name", "Test")
    git(project, "config", *where, "user.email", "test@example.com")
    assert not await missing_identity(project)
