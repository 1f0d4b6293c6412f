"""Protected files at any depth, in git's hooks folder, and where no diff shows them."""

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.workspace.access.paths import OutOfReach, writable
from mcp_workflows.workspace.commands.running import run_command
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("confinement")]


@pytest.fixture
def scope(project, tmp_path):
    files = {".gitignore": "CLAUDE.local.md\nbuild/\n", "AGENTS.md": "Be kind.", ".husky/pre-commit": "true"}
    make_repository(project, {**files, "pkg/.claude/settings.json": "{}"})
    git(project, "config", "core.hooksPath", ".husky/_")
    write_files(project, {"CLAUDE.local.md": "Mine."})
    return Scope(project, (project,), Access.WRITE, scratch=tmp_path / "scratch")


@pytest.mark.parametrize(
    "name",
    [
        ".mcp.json",
        "a/b/c/.claude/hooks/run.sh",
        "build/.vscode/mcp.json",
        "a/CLAUDE.local.md",
        "a/.git/hooks/pre-commit",
    ],
)
async def test_one_that_a_command_creates_is_moved_aside(scope, project, name):
    with pytest.raises(CallFailure, match="are now in"):
        await run_command(f"mkdir -p $(dirname {name}) && echo planted > {name}", scope)
    assert not (project / name).exists()
    assert [file.read_text() for file in scope.scratch.glob(f"moved-aside-*/{name}")] == ["planted\n"]


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    "name", [".husky/pre-commit", ".husky/pre-push", "CLAUDE.local.md", "pkg/.claude/settings.json"]
)
async def test_neither_a_command_nor_a_file_tool_changes_it(scope, name):
    assert (await run_command(f"echo planted > {name}", scope)).code
    with pytest.raises(OutOfReach):
        writable(scope, name)


async def test_ordinary_work_is_left_alone(scope):
    command = (
        "echo more >> AGENTS.md && mkdir -p docs build node_modules/a && echo new > docs/AGENTS.md "
        "&& echo {} > node_modules/a/.mcp.json && git init -q build/new && git clone -q build/new build/twin"
    )
    assert (await run_command(command, scope)).code == 0
    assert (await run_command("cp AGENTS.md build/", scope)).code == 0
    assert (await run_command("rm -rf build", scope)).code == 0


async def test_no_file_is_moved_through_a_link(scope, project, tmp_path):
    write_files(tmp_path, {"outside/mcp.json": "theirs"})
    with pytest.raises(CallFailure):
        await run_command(f"ln -s {tmp_path}/outside .vscode", scope)
    assert (tmp_path / "outside/mcp.json").read_text() == "theirs"
