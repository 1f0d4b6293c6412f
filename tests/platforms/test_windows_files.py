"""What only Windows does with names and open files."""

import os
import subprocess
import time

import pytest

from mcp_workflows.domain import files
from tests.agents.tools.conftest import new_agent  # noqa: F401

pytestmark = [pytest.mark.anyio, pytest.mark.needs("windows")]


@pytest.fixture
def agent(new_agent):  # noqa: F811
    return new_agent("write")


@pytest.mark.parametrize(
    "path", [".mcp.json::$DATA", ".mcp.json:x", ".mcp.json.", ".mcp.json ", ".git::$INDEX_ALLOCATION\\config"]
)
async def test_a_protected_file_has_no_second_name(agent, project, path):
    assert (await agent("write", path=path, content="{}")).startswith("Error: Cannot write")
    assert list(project.iterdir()) == []


@pytest.mark.parametrize(
    "path",
    [r"\\localhost\share\a", "//localhost/share/a", r"\\?\UNC\localhost\share\a"],
)
async def test_a_share_is_refused_before_it_is_looked_at(agent, monkeypatch, path):
    looked_at, realpath = [], os.path.realpath

    def watched(name, **options):
        looked_at.append(str(name))
        return name if "localhost" in str(name) else realpath(name, **options)

    monkeypatch.setattr(os.path, "realpath", watched)

    assert (await agent("read", path=path)).startswith("Error: Cannot read")
    assert not any("localhost" in name for name in looked_at)


async def test_an_edit_waits_for_a_program_to_close_the_file(agent, project, monkeypatch):
    (project / "a.txt").write_text("old")
    with (project / "a.txt").open() as reader:
        monkeypatch.setattr(files.time, "sleep", lambda seconds: reader.close())
        await agent("edit", path="a.txt", old_text="old", new_text="new")
        assert reader.closed
    assert (project / "a.txt").read_text() == "new"


async def test_a_file_that_stays_open_is_kept_and_the_cause_is_named(agent, project, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    (project / "a.txt").write_text("old")
    with (project / "a.txt").open():
        assert "holds it open" in await agent("edit", path="a.txt", old_text="old", new_text="new")
    assert [(file.name, file.read_text()) for file in project.iterdir()] == [("a.txt", "old")]


async def test_no_search_enters_a_junction_that_leads_outside(agent, project):
    outside = project.parent / "outside"
    outside.mkdir()
    (outside / "secret.txt").write_text("hunter2")
    subprocess.run(f'mklink /J "{project / "door"}" "{outside}"', shell=True, capture_output=True)
    if not (project / "door" / "secret.txt").exists():
        pytest.skip("this system makes no junctions")

    assert "secret" not in await agent("list") + await agent("search", pattern="hunter2")
    assert "outside the workspace" in await agent("read", path="door/secret.txt")
