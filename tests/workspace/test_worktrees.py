import asyncio
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.access.paths import OutOfReach, readable, writable
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.making import open_worktree, plan_worktree, settle_worktree
from mcp_workflows.workspace.worktrees.scopes import worktree_scope
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture
async def planned(tmp_path, project):
    return await plan_worktree(project, tmp_path / "worktrees", "run/fix")


@pytest.fixture
async def worktree(planned):
    return await open_worktree(planned)


@pytest.fixture
def top(worktree):
    return Path(worktree.path)


def git_folder(top):
    return Path(git(top, "rev-parse", "--absolute-git-dir"))


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


async def test_safecrlf_does_not_keep_work_from_being_saved(project, worktree, top):
    git(project, "config", "core.autocrlf", "input")
    git(project, "config", "core.safecrlf", "true")
    write_files(top, {"notes.txt": "from Windows\r\n"})
    settled = await settle_worktree(worktree, "Fix")
    assert (settled.changed_files, settled.note) == (("notes.txt",), "")


async def test_planning_creates_nothing(tmp_path, project, planned):
    assert (planned.branch, planned.path) == ("mcp-workflows/run/fix", str(tmp_path / "worktrees/run/fix"))
    assert planned.base == git(project, "rev-parse", "HEAD")
    assert not (tmp_path / "worktrees").exists()
    assert not (await settle_worktree(planned, "Fix")).kept


async def test_what_cannot_have_a_worktree_fails_loudly(tmp_path, project):
    git(tmp_path, "init", "--quiet", "empty")
    for folder, name, cause in [
        (tmp_path, "a", "needs a git repository"),
        (tmp_path / "empty", "a", "first commit"),
        (project, "../a", "name of a branch"),
    ]:
        with pytest.raises(CallFailure, match=cause) as failure:
            await plan_worktree(folder, tmp_path / "worktrees", name)
        assert failure.value.cause is Cause.WORKTREE


async def test_a_folder_in_the_way_is_left_alone(planned):
    write_files(Path(planned.path), {"mine": "mine"})
    with pytest.raises(CallFailure, match="already exists"):
        await open_worktree(planned)
    assert (await settle_worktree(planned, "Fix")).kept
    assert Path(planned.path, "mine").exists()


async def test_an_unchanged_worktree_is_removed_and_can_be_made_again(project, worktree, top):
    write_files(top, {"src/__pycache__/app.pyc": "", ".pytest_cache/.gitignore": "*"})
    settled = await settle_worktree(worktree, "Fix")
    assert (settled.kept, settled.note, list(top.parent.iterdir())) == (False, "", [])
    assert git(project, "branch", "--format=%(refname:short)") == "main"
    assert len(git(project, "worktree", "list").splitlines()) == 1
    git(project, "commit", "--allow-empty", "--message", "Later")
    assert (await open_worktree(settled)).kept
    assert git(top, "rev-parse", "HEAD") == worktree.base


async def test_work_is_committed_despite_signing_hooks_and_no_identity(project, worktree, top):
    for key, value in {
        "commit.gpgsign": "true",
        "gpg.program": "false",
        "user.useConfigOnly": "true",
    }.items():
        git(project, "config", key, value)
    for hook in ("pre-commit", "reference-transaction", "post-index-change"):
        script(project / ".git/hooks" / hook, f"touch {project}/hook-ran; exit 1")
    write_files(top, {"src/app.py": "x = 2\n", "-é\n.txt": "", "src/__pycache__/app.pyc": ""})
    (top / "notes.txt").unlink()
    settled = await settle_worktree(worktree, "--Fix\0it")
    changed, tip = ("-é\n.txt", "notes.txt", "src/app.py"), git(project, "rev-parse", worktree.branch)
    assert settled == replace(worktree, commit=tip, changed_files=changed)
    assert await settle_worktree(settled, "Again") == settled
    assert git(project, "log", "--format=%B", f"main..{worktree.branch}").splitlines() == [
        "--Fixit: Change -é .txt, notes.txt, src/app.py",
        "",
        "Add -é .txt",
        "Delete notes.txt",
        "Change src/app.py",
    ]
    assert not (project / "hook-ran").exists()
    assert (project / "src/app.py").read_text() == "x = 1\n"


async def test_calls_share_a_worktree_in_turn(project, worktree, top):
    write_files(top, {"one": ""})
    git(top, "add", "one")
    git(top, "commit", "--message", "The agent's own")
    again = await open_worktree(await settle_worktree(worktree, "First"))
    write_files(top, {"two": ""})
    assert (await settle_worktree(again, "Second")).changed_files == ("one", "two")
    assert git(project, "log", "--format=%s", worktree.branch) == "Second: Add two\nThe agent's own\nStart"


@pytest.mark.parametrize("switch", [["develop"], ["--detach", "develop"]])
async def test_switching_branch_loses_nothing_and_moves_no_other_branch(project, worktree, top, switch):
    git(project, "branch", "develop")
    git(top, "commit", "--allow-empty", "--message", "Earlier")
    earlier = git(top, "rev-parse", "HEAD")
    git(top, "switch", *switch)
    write_files(top, {"later": ""})
    settled = await settle_worktree(worktree, "Fix")
    assert settled.changed_files == ("later",)
    assert git(project, "ls-tree", "--name-only", worktree.branch, "later") == "later"
    assert git(project, "rev-parse", "develop") == worktree.base
    assert git(project, "branch", "--format=%(refname:short)", "--contains", earlier) in settled.note


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("echo x > result.log", "result.log"),
        ("git init -q vendor; echo x > vendor/a", "vendor"),
        ("git update-index --assume-unchanged notes.txt; echo x > notes.txt", "notes.txt"),
        ("git switch -d; git commit --allow-empty -m x; git switch -", "reflog"),
        (
            "git switch -d; git commit --allow-empty -m x; git switch -; git merge --no-ff --no-commit -",
            "merge",
        ),
        ("echo broken > $(git rev-parse --git-dir)/index", "index"),
    ],
)
async def test_work_that_no_commit_holds_keeps_the_worktree(worktree, top, writing, command, note):
    assert (await run_command(command, worktree_scope(worktree, writing))).code == 0
    settled = await settle_worktree(worktree, "Fix")
    assert settled.kept
    assert note in settled.note
    assert (top / "notes.txt").exists()


async def test_without_git_the_worktree_is_kept(monkeypatch, worktree):
    monkeypatch.setenv("PATH", "/nonexistent")
    settled = await settle_worktree(worktree, "Fix")
    assert settled.kept
    assert "git could not be started" in settled.note


async def test_cancelling_midway_still_commits(tmp_path, project, worktree, top):
    os.mkfifo(tmp_path / "pause")
    git(
        project, "config", "filter.pause.clean", f"cat {tmp_path}/pause > /dev/null; rm {tmp_path}/pause; cat"
    )
    write_files(top, {".gitattributes": "work filter=pause", "work": "precious"})
    settling = asyncio.create_task(settle_worktree(worktree, "Fix"))
    with await asyncio.to_thread((tmp_path / "pause").open, "w"):
        settling.cancel()
        await asyncio.sleep(0)
        settling.cancel()
    with pytest.raises(asyncio.CancelledError):
        await settling
    assert git(project, "show", f"{worktree.branch}:work") == "precious"


async def test_a_worktree_that_a_killed_run_left_reopens_as_it_is(worktree, top):
    write_files(top, {"draft": "half done"})
    (git_folder(top) / "index.lock").touch()
    await open_worktree(worktree)
    git(top, "add", "draft")
    assert git(top, "status", "--short") == "A  draft"


async def test_a_worktree_whose_creation_was_killed_is_made_whole(project, planned):
    git(project, "worktree", "add", "--no-checkout", "--lock", "-b", planned.branch, planned.path)
    write_files(Path(planned.path), {"notes.txt": "hel"})
    await open_worktree(planned)
    assert Path(planned.path, "notes.txt").read_text() == "hello\n"
    assert not (await settle_worktree(planned, "Fix")).kept


async def test_a_deleted_folder_is_made_again_from_its_branch(worktree, top):
    write_files(top, {"work": "saved"})
    settled = await settle_worktree(worktree, "Fix")
    shutil.rmtree(top)
    assert (await settle_worktree(settled, "Fix")).kept
    await open_worktree(settled)
    assert (top / "work").read_text() == "saved"


async def test_sixteen_are_made_and_settled_at_once_by_two_processes(tmp_path, project):
    code = """
import asyncio, pathlib, sys
from mcp_workflows.workspace.worktrees.making import *

async def one(number):
    planned = await plan_worktree(*map(pathlib.Path, sys.argv[1:3]), f"{sys.argv[3]}{number}")
    worktree = await open_worktree(planned)
    if number % 2:
        pathlib.Path(worktree.path, "work").touch()
    settled = await settle_worktree(worktree, "Work")
    assert (settled.kept, settled.note) == (bool(number % 2), ""), settled

async def main():
    await asyncio.gather(*map(one, range(8)))

asyncio.run(main())
"""
    servers = [
        await asyncio.create_subprocess_exec(
            sys.executable, "-c", code, project, tmp_path / "worktrees", name
        )
        for name in "ab"
    ]
    assert [await server.wait() for server in servers] == [0, 0]
    assert len(git(project, "branch", "--list", "mcp-workflows/*").splitlines()) == 8


async def test_the_scope_is_the_same_folder_and_the_main_checkout_is_read_only(
    project, worktree, top, writing
):
    scope = worktree_scope(worktree, replace(writing, directory=project / "untracked"))
    assert scope.directory == top / "untracked"
    assert scope.directory.is_dir()
    assert worktree_scope(worktree, scope) == scope
    assert readable(scope, str(project / "notes.txt")) == project / "notes.txt"
    with pytest.raises(OutOfReach):
        writable(scope, str(project / "notes.txt"))


async def test_commands_commit_but_reach_nothing_else_of_the_repository(project, worktree, writing):
    git(project, "branch", "develop")
    git(project, "pack-refs", "--all")
    scope = worktree_scope(worktree, writing)
    result = await run_command("echo x > new && git add new && git commit -qm Mine", scope)
    assert result.code == 0, result.stderr
    assert git(project, "log", "-1", "--format=%s", worktree.branch) == "Mine"
    attempts = [
        "git branch -f develop",
        "git update-ref refs/heads/main HEAD",
        "git branch -D develop",
        "git config core.editor x",
        f"touch {project}/.git/hooks/pre-commit",
        f"echo x > {project}/notes.txt",
    ]
    assert (await run_command("; ".join(f"{one} && echo done" for one in attempts), scope)).stdout.count(
        "done"
    ) == 0
    assert git(project, "rev-parse", "main", "develop").split() == [worktree.base] * 2


@pytest.mark.parametrize("link", [".git", "$(git rev-parse --git-dir)/commondir"])
async def test_a_redirected_worktree_fails_the_call_and_runs_nothing(
    tmp_path, worktree, top, writing, link, monkeypatch
):
    # With namespaces, the write itself is refused.
    monkeypatch.setenv("MCP_WORKFLOWS_NAMESPACES", "0")
    own = make_repository(top / "own", {})
    git(own, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
    write_files(top, {".gitattributes": "* filter=x"})
    prefix = "gitdir: " if link == ".git" else ""
    with pytest.raises(CallFailure) as failure:
        await run_command(f"echo {prefix}{own}/.git > {link}", worktree_scope(worktree, writing))
    assert failure.value.cause is Cause.PROTECTED
    settled = await settle_worktree(worktree, "Fix")
    assert (settled.kept, "link to the repository" in settled.note) == (True, True)
    assert not (tmp_path / "ran").exists()


async def test_a_nested_repositorys_config_runs_nothing(tmp_path, worktree, top):
    nested = make_repository(top / "nested", {".gitattributes": "* filter=x", "a": "1"})
    git(top, "add", "nested")
    git(nested, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
    write_files(nested, {"a": "2"})
    assert "nested" in (await settle_worktree(worktree, "Fix")).note
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("work", ["true", "touch new"])
async def test_a_branch_made_an_alias_of_main_does_not_move_or_delete_it(project, worktree, writing, work):
    alias = f"echo ref: refs/heads/main > {project}/.git/refs/heads/{worktree.branch} && {work}"
    assert (await run_command(alias, worktree_scope(worktree, writing))).code == 0
    await settle_worktree(worktree, "Fix")
    assert git(project, "rev-parse", "main") == worktree.base


async def test_a_linked_reflog_is_not_written_through(tmp_path, worktree, top):
    log = git_folder(top) / "logs/HEAD"
    log.unlink()
    log.symlink_to(tmp_path / "secret.txt")
    write_files(top, {"work": ""})
    assert (await settle_worktree(worktree, "Fix")).kept
    assert (tmp_path / "secret.txt").read_text() == "top secret"


@pytest.mark.parametrize(
    "command", ["git cherry-pick main", "git commit -m x --allow-empty && git rebase main"]
)
async def test_cherry_picks_and_rebases_finish(project, worktree, top, writing, command):
    write_files(project, {"notes.txt": "newer\n"})
    git(project, "commit", "--all", "--message", "Newer")
    result = await run_command(command, worktree_scope(worktree, writing))
    assert (result.code, result.denials) == (0, ())
    assert "cherry-pick" not in git(top, "status")
    expected = replace(worktree, commit=git(top, "rev-parse", "HEAD"), changed_files=("notes.txt",))
    assert await settle_worktree(worktree, "Fix") == expected


async def test_a_conflict_is_not_committed(project, worktree, top, writing):
    for folder in (project, top):
        write_files(folder, {"notes.txt": folder.name})
        git(folder, "commit", "--all", "--message", folder.name)
    assert (await run_command("git cherry-pick main", worktree_scope(worktree, writing))).code == 1
    assert "unfinished" in (await settle_worktree(worktree, "Fix")).note
    assert git(project, "show", f"{worktree.branch}:notes.txt") == top.name
