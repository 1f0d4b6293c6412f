"""Git as scripts and agents may ask it, confined and not."""

import os
from dataclasses import replace

import pytest

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.commands import git_queries
from mcp_workflows.workspace.commands.git_queries import check_git_arguments, query_git
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["as this system can", "unconfined"])
def scope(request, project, monkeypatch):
    if request.param == "unconfined":
        monkeypatch.setattr(git_queries, "commands_confined", lambda: False)
    make_repository(project, {"é a.py": "old\n", "-dash": "route /api/x\n"})
    write_files(project, {"é a.py": "néw\n"})
    return Scope(project, (project,))


async def output(scope, *arguments):
    result = await query_git(arguments, scope)
    assert result.code == 0, result.stderr
    return result.stdout


async def test_a_diff_has_one_form_whatever_the_config_says(scope):
    for key, value in {"color.diff": "always", "diff.noprefix": "true", "core.quotePath": "true"}.items():
        git(scope.directory, "config", key, value)

    diff = await output(scope, "diff", "HEAD", "--", "é a.py")

    assert diff.startswith("diff --git a/é a.py b/é a.py\n") and diff.endswith("-old\n+néw\n")


async def test_words_reach_git_as_they_are(scope):
    text = """a "b" 'c' $HOME & | ^ \\ ; `d`"""
    assert await output(scope, "log", "-1", f"--format=tformat:{text}") == f"{text}\n"
    assert await output(scope, "ls-files", "-z", "--", "-dash") == "-dash\0"
    assert await output(scope, "grep", "-nF", "-e", "/api/x") == "-dash:1:route /api/x\n"


async def test_an_option_cannot_hide_behind_two_dashes(scope):
    git(scope.directory, "branch", "kept")
    await query_git(["branch", "--format", "--", "--no-list", "-D", "kept"], scope)
    await query_git(["grep", "-e", "--", "-e", "old", "-Oecho >ran"], scope)

    assert git(scope.directory, "branch", "--list", "kept") and not (scope.directory / "ran").exists()


async def test_no_configured_program_runs(scope):
    ran = scope.directory / "ran"
    for key in ("diff.external", "diff.mine.textconv", "diff.mine.command", "core.fsmonitor", "core.pager"):
        git(scope.directory, "config", key, f"echo >'{ran.as_posix()}'; true")
    write_files(scope.directory, {".gitattributes": "* diff=mine\n"})

    for words in ("status", "diff", "log -p", "show", "blame -- -dash", "grep route", "for-each-ref"):
        await output(scope, *words.split())

    assert not ran.exists()


async def test_a_remotes_address_comes_without_its_password(scope):
    git(scope.directory, "remote", "add", "origin", "https://me:p@ss@example.test/a/b.git")
    assert (await output(scope, "remote", "-v")).startswith("origin\thttps://example.test/a/b.git (fetch)")


@pytest.mark.parametrize("words", ["grep --untracked -l found", "grep --untracked -l -v -e"])
async def test_a_search_of_new_files_leaves_our_own_out(scope, words):
    write_files(scope.directory, {"new": "found\n", "ours/config.toml": "found\n"})
    names = await output(replace(scope, private=(scope.directory / "ours",)), *words.split())
    assert "new" in names and "config.toml" not in names


async def test_a_missing_repository_or_git_is_a_result(tmp_path, monkeypatch):
    scope = Scope(tmp_path, (tmp_path,))
    result = await query_git(["status"], scope)
    assert result.code == 128 and "not a git repository" in result.stderr

    monkeypatch.setenv("PATH", str(tmp_path))
    result = await query_git(["status"], scope)
    assert result.code == 127 and "Install git" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        *("log -5", [], ["log", 5], ["log", "a\0"], ["fetch"], ["-C", "..", "log"], ["status", "-v"]),
        *(["grep", "-O", "x"], ["grep", "-nOcat"], ["grep", "-f", "x"], ["grep", "--no-index", "x"]),
        *(["grep", "--textconv", "x"], ["ls-files", "-X", "x"], ["log", "--output=x"], ["log", "-O", "x"]),
        *(["remote", "add", "a", "b"], ["remote", "-v", "update"], ["log", "--show-signature"]),
    ],
    ids=repr,
)
def test_all_else_is_refused(arguments):
    with pytest.raises(Refusal):
        check_git_arguments(arguments)


async def test_a_file_that_was_only_touched_is_unchanged_and_the_index_is_left_alone(scope):
    index = scope.directory / ".git/index"
    before = index.read_bytes()
    os.utime(scope.directory / "-dash", (1, 1))
    assert await output(scope, "diff", "--name-only") == "é a.py\n"
    assert index.read_bytes() == before


async def test_grep_has_one_form_and_takes_a_pattern_after_the_dashes(scope):
    git(scope.directory, "config", "grep.column", "true")
    write_files(scope.directory, {"é a.py": "rm --force\n"})
    assert await output(scope, "grep", "-n", "--", "--force", "é a.py") == "é a.py:1:rm --force\n"
    write_files(scope.directory, {"é a.py": "-p 8080\n"})
    for words in (["8080", "--", "*.py"], ["-A", "1", "--", "-p"]):
        assert await output(scope, "grep", *words) == "é a.py:-p 8080\n"


@pytest.mark.needs("symlinks")
async def test_a_search_text_or_a_link_is_not_taken_for_an_outside_path(scope, tmp_path):
    (scope.directory / "link").symlink_to(tmp_path.parent)
    assert await output(scope, "log", "--grep", "/api/users", "--", "link") == ""
    with pytest.raises(Refusal):
        await query_git(["diff", "--", "link/a", "link/b"], scope)


@pytest.mark.parametrize("path", ["..", "../*", ":/", ":(top)secret", ":(literal)../secret"])
async def test_untracked_files_above_the_workspace_stay_closed(scope, path):
    write_files(scope.directory, {"secret": "KEY\n", "sub/own": "KEY\n"})
    below = Scope(scope.directory / "sub", (scope.directory / "sub",))
    assert await output(below, "grep", "--untracked", "-eKEY", "-ea/../../b") == "own:KEY\n"
    with pytest.raises(Refusal, match="must lie in the workspace"):
        await query_git(["grep", "--untracked", "KEY", "--", path], below)


@pytest.mark.parametrize("command", ["branch", "tag"])
def test_making_a_ref_is_refused_and_does_not_seem_to_work(command):
    check_git_arguments([command, "--list", "new"])
    with pytest.raises(Refusal, match="only lists"):
        check_git_arguments([command, "new"])
