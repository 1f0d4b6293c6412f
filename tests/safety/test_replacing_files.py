"""`write` replaces no text that its agent has not seen, and no mask replaces a secret."""

import json

import pytest

from mcp_workflows.domain.access import Access, Scope
from tests.agents.tools.agent import Agent
from tests.support.repository import make_repository, write_files

pytestmark = pytest.mark.anyio

LONG = "".join(f"line {number}\n" for number in range(3000))
TOKEN = "npm_4f9c2b7e1d8a6035"


@pytest.fixture
def new_writer(project):
    make_repository(project, {"tracked.txt": "committed\n", "long.txt": LONG, "wide.txt": "x" * 5000})
    return lambda **more: Agent(Scope(project, (project,), Access.WRITE), **more)


@pytest.mark.parametrize("name", ["untracked.txt", "tracked.txt"])
async def test_unseen_text_that_git_cannot_restore_is_not_replaced(new_writer, project, name):
    write_files(project, {name: "my notes\n"})
    writer = new_writer()
    assert "you have not seen" in await writer("write", path=name, content="new")
    assert (project / name).read_text() == "my notes\n"
    await writer("read", path=name)
    assert await writer("write", path=name, content="new") == f"Replaced {name}."


async def test_what_git_can_restore_needs_no_reading(new_writer):
    assert await new_writer()("write", path="tracked.txt", content="new") == "Replaced tracked.txt."


async def test_an_agent_may_replace_its_own_new_file_but_not_a_siblings(new_writer):
    first, second = new_writer(), new_writer()
    await first("write", path="new.txt", content="first")
    assert "you have not seen" in await second("write", path="new.txt", content="second")
    assert await first("write", path="new.txt", content="again") == "Replaced new.txt."


@pytest.mark.parametrize(
    ("name", "first", "rest"),
    [
        ("long.txt", {}, {"offset": 2001}),
        ("long.txt", {"offset": 1500}, {"limit": 1499}),
        ("wide.txt", {}, {"column": 2001}),
    ],
)
async def test_a_file_that_was_read_in_part_must_be_read_whole(new_writer, name, first, rest):
    writer = new_writer()
    await writer("read", path=name, **first)
    assert "text that you have not read" in await writer("write", path=name, content="new")
    await writer("read", path=name, **rest)
    assert await writer("write", path=name, content="new") == f"Replaced {name}."


async def test_an_edit_does_not_make_the_unread_part_seen(new_writer):
    writer = new_writer()
    await writer("read", path="long.txt")
    await writer("edit", path="long.txt", old_text="line 0\n", new_text="")
    assert "text that you have not read" in await writer("write", path="long.txt", content="new")


async def test_what_the_conversation_has_shown_counts_as_seen(new_writer, project):
    write_files(project, {"notes.txt": "one\n  two\n"})
    writer = new_writer(earlier=json.dumps({"content": "1\tone\n2\t  two"}))
    assert await writer("write", path="notes.txt", content="new") == "Replaced notes.txt."


@pytest.fixture
def masked_writer(new_writer, project):
    write_files(project, {".env": f"PKG_TOKEN={TOKEN}\n", ".npmrc": f"token={TOKEN}\nretries=1\n"})
    return new_writer()


async def test_a_mask_that_is_copied_back_keeps_the_real_value(masked_writer, project):
    assert await masked_writer("read", path=".npmrc") == "1\ttoken=[masked PKG_TOKEN]\n2\tretries=1"
    await masked_writer("write", path=".npmrc", content="token=[masked PKG_TOKEN]\nretries=2\n")
    await masked_writer(
        "edit", path=".npmrc", old_text="token=[masked PKG_TOKEN]", new_text="auth=[masked PKG_TOKEN]"
    )
    assert (project / ".npmrc").read_text() == f"auth={TOKEN}\nretries=2\n"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"path": "copy", "content": "token=[masked PKG_TOKEN]"}),
        ("write", {"path": ".npmrc", "content": "retries=2"}),
        ("edit", {"path": "tracked.txt", "old_text": "committed", "new_text": "[masked PKG_TOKEN]"}),
        ("shell", {"command": "echo 'token=[masked PKG_TOKEN]' > .npmrc"}),
    ],
)
async def test_a_mask_is_written_nowhere(masked_writer, project, tool, arguments):
    await masked_writer("read", path=".npmrc")
    assert (await masked_writer(tool, **arguments)).startswith("Error: ")
    assert TOKEN in (project / ".npmrc").read_text()
    assert not any("[masked" in file.read_text() for file in project.iterdir() if file.is_file())
