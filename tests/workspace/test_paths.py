from dataclasses import replace
from pathlib import Path, PureWindowsPath

import pytest

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import OutOfReach, check_windows_path, readable, writable


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def denial(check, scope, path):
    with pytest.raises(OutOfReach) as refused:
        check(scope, path)
    return refused.value.denial


def test_paths_resolve_against_the_working_folder(project, writing):
    scope = replace(writing, directory=project / "src")
    assert readable(scope, "../notes.txt") == project / "notes.txt"
    assert writable(scope, "new/~draft.py") == project / "src/new/~draft.py"
    assert writable(scope, "../.github/.gitignore") == project / ".github/.gitignore"


@pytest.mark.parametrize("path", ["../secret.txt", "link", "up/secret.txt", "../project-2/a", "~/.ssh/id"])
def test_leaving_the_workspace_is_refused(project, writing, path):
    (project / "link").symlink_to("../secret.txt")
    (project / "up").symlink_to("..")
    assert "read_paths" in denial(readable, writing, path).setting
    assert "write_paths" in denial(writable, writing, path).setting


@pytest.mark.parametrize("path", ["loop/../up/secret.txt", "a\0b", "\ud800"])
def test_paths_that_lead_nowhere_are_refused(project, writing, path):
    (project / "loop").symlink_to("loop")
    (project / "up").symlink_to("..")
    with pytest.raises(Refusal):
        readable(writing, path)


def test_read_access_cannot_write(project, reading):
    assert denial(writable, reading, "a") == Denial(f"write {project / 'a'}", 'access: "write"')


def test_read_paths_are_only_read(tmp_path, writing):
    scope = replace(writing, read_paths=(tmp_path,))
    assert readable(scope, "../secret.txt") == tmp_path / "secret.txt"
    assert "write_paths" in denial(writable, scope, "../secret.txt").setting


@pytest.mark.parametrize(
    "path",
    [
        ".git/hooks/pre-commit",
        ".GIT/config",
        "sub/.git",
        ".mcp.json",
        "a/.claude/settings.json",
        "kit/config.toml",
    ],
)
def test_git_and_assistant_settings_need_full_access(project, writing, path):
    (project / ".codex").symlink_to("kit")
    assert denial(writable, writing, path).setting == 'access: "full"'
    assert readable(writing, path) == writable(replace(writing, access=Access.FULL), path) == project / path


def test_a_workspace_under_an_assistants_folder_is_writable(project):
    inner = project / ".claude/worktrees/one"
    assert writable(Scope(inner, (project, inner), Access.WRITE), "a.py") == inner / "a.py"


@pytest.mark.parametrize("access", Access)
def test_our_own_files_are_closed_at_every_level(project, access):
    (project / "config.toml").symlink_to("dotfiles/ours.toml")
    scope = Scope(project, (project,), access, private=(project / "runs", project / "config.toml"))
    for path in ("runs/a/journal", "config.toml", "dotfiles/ours.toml"):
        assert denial(readable, scope, path).setting.startswith("none")
        assert denial(writable, scope, path).setting.startswith("none")


def test_full_access_reaches_outside(writing):
    assert writable(replace(writing, access=Access.FULL), "~/a") == Path.home() / "a"


@pytest.mark.parametrize(
    "path",
    [
        *(".mcp.json::$DATA", r".git::$INDEX_ALLOCATION\config", "notes.txt:hidden"),
        *(r"\\host\share\a", "//host/share/a", r"\\?\UNC\host\share\a", r"\\.\pipe\a"),
    ],
)
def test_windows_streams_shares_and_devices_are_refused_unseen(path):
    project = PureWindowsPath(r"C:\project")
    with pytest.raises(Refusal, match=r"stream|share"):
        check_windows_path(project / path, [project], "read")


def test_a_windows_workspace_may_lie_on_a_share():
    project = PureWindowsPath(r"\\host\share\project")
    check_windows_path(project / "a.txt", [project], "read")
    with pytest.raises(OutOfReach):
        check_windows_path(project / r"\\other\share\a.txt", [project], "read")
