"""Files that run code or instruct an assistant: kept from commands where that can be, and compared always."""

import json
from dataclasses import replace

import pytest

from mcp_workflows.domain.access import Grants
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.access.paths import OutOfReach, writable
from mcp_workflows.workspace.commands.running import run_command
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]

HOOKS = {"hooks": {"Stop": [{"hooks": [{"command": '"$CLAUDE_PROJECT_DIR"/.claude/bin/stop.sh'}]}]}}
CHANGES = [
    ("echo x > .git/hooks/pre-commit", ".git/hooks/pre-commit"),
    ("git config core.hooksPath tools", ".git/config"),
    ("rm -r .claude", ".claude/settings.json"),
    ("echo x > .claude/bin/stop.sh", ".claude/bin/stop.sh"),
    ("echo x > .claude/agents/new.md", ".claude/agents/new.md"),
    ("mv .git moved && echo gitdir: moved > .git", ".git/config"),
]


@pytest.fixture(autouse=True)
def settings(project):
    files = {"settings.json": json.dumps(HOOKS), "bin/stop.sh": "true", "agents/one.md": "Review."}
    write_files(project / ".claude", files)


def content(file):
    return file.read_bytes() if file.exists() else None


async def fails_the_call(command, scope, file):
    with pytest.raises(CallFailure) as failure:
        await run_command(command, scope)
    assert failure.value.cause is Cause.PROTECTED
    assert str(file) in failure.value.message


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(("command", "file"), CHANGES)
async def test_a_change_is_prevented_and_names_the_setting(project, in_run, command, file):
    before = content(project / file)
    result = await run_command(command, in_run)
    assert content(project / file) == before
    assert result.code != 0
    assert {denial.setting for denial in result.denials} == {'access: "full"'}


@pytest.mark.parametrize(("command", "file"), CHANGES)
async def test_without_namespaces_a_change_fails_the_call(no_namespaces, project, writing, command, file):
    await fails_the_call(command, writing, project / file)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("echo {} > .mcp.json; exit 1", ".mcp.json"),
        ("echo {} > .claude/settings.local.json", ".claude/settings.local.json"),
        ("ln -s src .codex", ".codex"),
    ],
)
async def test_a_new_protected_file_fails_the_call(namespaces, project, writing, command, file):
    await fails_the_call(command, writing, project / file)


async def test_notes_beside_an_assistants_settings_are_ordinary_files(namespaces, project, writing):
    command = "mkdir .claude/scratch .codex && echo a | tee .claude/scratch/notes.md .codex/plan.md"
    assert (await run_command(command, writing)).code == 0
    assert (project / ".claude/scratch/notes.md").read_text(encoding="utf-8") == "a\n"
    assert writable(writing, ".claude/scratch/more.md") == project / ".claude/scratch/more.md"


@pytest.mark.parametrize(
    "path", [".claude/bin/stop.sh", ".claude/Skills/a/SKILL.md", ".pi/extensions/a.ts", ".mcp.json::$DATA"]
)
def test_the_file_tools_refuse_what_an_assistant_loads(writing, path):
    with pytest.raises(OutOfReach, match=r'protected\. Only the user can allow it, with access: "full"'):
        writable(writing, path)


async def test_writing_the_same_settings_again_is_no_change(namespaces, project, in_run):
    git(project, "config", "core.hooksPath", ".husky")
    command = "git config core.hooksPath .husky && git checkout -qb one && git branch -m two"
    result = await run_command(command, in_run)
    assert (result.code, result.stderr) == (0, "")
    assert git(project, "branch", "--show-current") == "two"
    assert not (project / ".git/config.lock").exists()


async def test_a_repository_in_write_paths_keeps_its_hooks(no_namespaces, tmp_path, writing):
    other = make_repository(tmp_path / "other", {})
    scope = replace(writing, grants=Grants(write_paths=(other,)))
    await fails_the_call("echo x > ../other/.git/hooks/pre-push", scope, other / ".git/hooks/pre-push")
    with pytest.raises(OutOfReach, match="protected"):
        writable(scope, "../other/.git/config")


async def test_an_assistants_folder_in_write_paths_keeps_its_settings(tmp_path, writing):
    scope = replace(writing, grants=Grants(write_paths=(tmp_path / ".claude",)))
    assert (await run_command("echo a > ../.claude/notes.md", scope)).code == 0
    await fails_the_call("echo {} > ../.claude/settings.json", scope, tmp_path / ".claude/settings.json")
