import pytest

from mcp_workflows.agents.tools import git as git_tool
from mcp_workflows.agents.tools import toolbox
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.access.layers import commands_confined
from tests.support.repository import git, make_repository

pytestmark = pytest.mark.anyio
confined = pytest.mark.skipif(not commands_confined(), reason="this system cannot confine commands")


@pytest.fixture
def unconfined(monkeypatch, new_agent, project):
    """An agent in a repository, on a system that cannot confine commands."""
    for module in (toolbox, git_tool):
        monkeypatch.setattr(module, "commands_confined", lambda: False)
    make_repository(project, {"a.py": "old\n"})
    (project / "a.py").write_text("new\n")
    return new_agent()


async def test_the_shell_gives_both_streams_and_the_exit_code(new_agent):
    answer = await new_agent("full")("shell", command=r"printf '\033[31mout\n'; echo bad >&2; exit 3")
    assert answer == "out\n[stderr]\nbad\n[Exit code 3]"


async def test_a_flood_keeps_its_ends_and_the_error_and_says_how_to_see_more(new_agent):
    answer = await new_agent("full")("shell", command="seq 100000; echo the cause >&2")
    assert answer.startswith("1\n2\n") and "\n100000\n[stderr]\nthe cause\n[The output was cut" in answer
    assert len(answer) < 33_000


async def test_a_command_cannot_ask_for_more_time_than_the_scope_gives(new_agent):
    answer = await new_agent("full", command_timeout=0.2)("shell", command="sleep 100", timeout=100)
    assert "[Killed after 0.2 s.]" in answer


@confined
async def test_a_command_writes_the_workspace_only_with_write_access(reader, writer, project):
    assert "[Exit code" in await reader("shell", command="echo x > made")
    assert reader.denials and not (project / "made").exists()
    assert await writer("shell", command="echo x > made") == "[No output.]"
    assert (project / "made").read_text() == "x\n"


@confined
async def test_changing_protected_files_fails_the_call(writer, project):
    make_repository(project, {})
    with pytest.raises(CallFailure) as failure:
        await writer("shell", command="echo {} > .mcp.json")
    assert failure.value.cause is Cause.PROTECTED


@confined
async def test_a_type_without_a_shell_still_reads_git(new_agent, project):
    make_repository(project, {"a.py": "old\n"})
    assert await new_agent(kinds={"read"})("git", args=["show", "HEAD:a.py"]) == "old"


async def test_without_confinement_git_stands_in_for_the_shell(unconfined, new_agent):
    assert unconfined.tools == ["read", "list", "search", "git"]
    assert "-old\n+new" in await unconfined("git", args=["diff", "-U0", "HEAD", "--", "a.py"])
    assert await unconfined("git", args=["git", "log", "-n", "1", "--format=%s", "-Sold"]) == "Start"
    assert await unconfined("git", args=["status", "--short"]) == " M a.py"
    assert "no tool 'shell'" in await unconfined("shell", command="true")
    assert "shell" in new_agent("full").tools


@pytest.mark.parametrize(
    "words",
    [
        "commit -am x",
        "-c core.pager=cat log",
        "diff --output=made",
        "diff --out=made",
        "diff --no-index a.py ../secret",
        "diff a.py ../secret",
        "diff -- a.py ../secret",
        "diff -pO../secret",
        "diff --ext-diff",
        "blame --contents=../secret a.py",
        "blame -S../secret a.py",
        "branch -D main",
        "branch -M other",
        "tag -d v1",
    ],
)
async def test_git_refuses_and_reports_what_could_write_or_read_elsewhere(unconfined, project, words):
    (project.parent / "secret").write_text("hunter2\n")
    answer = await unconfined("git", args=words.split())
    assert answer.startswith("Error: ") and "hunter2" not in answer
    assert len(unconfined.denials) == 1


async def test_git_makes_no_branch_and_runs_no_configured_program(unconfined, project):
    for key in ("diff.external", "core.fsmonitor", "diff.mine.textconv"):
        git(project, "config", key, "touch ran; true")
    (project / ".gitattributes").write_text("*.py diff=mine\n")
    for words in ("branch new", "tag new", "status", "diff", "log -p", "show", "blame a.py"):
        assert "Exit code" not in await unconfined("git", args=words.split())
    assert not (project / "ran").exists()
    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


async def test_git_outside_a_repository_says_so(new_agent):
    assert "not in a git repository" in await new_agent(kinds={"read"})("git", args=["diff", "a", "b"])
