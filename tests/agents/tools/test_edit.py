import asyncio
import errno
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.anyio


@pytest.mark.needs("posix")
@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\nc\n", "a\nb", "x\ny\nz", b"x\ny\nz\nc\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "\nx\ny", b"a\r\nx\r\ny\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"\xef\xbb\xbfa\r\nb", "b", "x\ny", b"\xef\xbb\xbfa\r\nx\r\ny"),
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (b"caf\xe9 (a)\n", "(a)", r"\1 \n", b"caf\xe9 \\1 \\n\n"),
    ],
)
async def test_an_edit_changes_nothing_but_its_text(writer, project, before, old, new, after):
    file = project / "run.sh"
    file.write_bytes(before)
    file.chmod(0o751)
    assert (await writer("edit", path="run.sh", old_text=old, new_text=new)).startswith("Edited run.sh: 1 ")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)
    assert list(project.iterdir()) == [file]


async def test_an_ambiguous_edit_needs_replace_all(writer, project):
    (project / "f").write_text("x\ny\nx\n")
    assert "lines 1 and 3" in await writer("edit", path="f", old_text="x", new_text="z")
    assert "2 replacements" in await writer("edit", path="f", old_text="x", new_text="z", replace_all=True)
    assert (project / "f").read_text() == "z\ny\nz\n"


@pytest.mark.parametrize(
    ("old", "hint"),
    [
        ("def total(items):\n    return sum(items)", "2\tdef total(items):\n3\t\treturn sum(items)"),
        ("return sum(item)", "3\t\treturn sum(items)"),
        ("2\tdef total(items):", "Leave out the line numbers"),
        ("nothing like it", "Read the file again"),
        ("", "use write"),
    ],
)
async def test_a_miss_helps_the_agent_to_try_again(writer, project, old, hint):
    source = "import os\ndef total(items):\n\treturn sum(items)\n"
    (project / "f").write_text(source)
    answer = await writer("edit", path="f", old_text=old, new_text="x")
    assert answer.startswith("Error: ") and hint in answer
    assert (project / "f").read_text() == source


async def test_agents_that_edit_one_file_at_once_lose_nothing(new_agent, project):
    (project / "f").write_text("".join(f"todo {n}\n" for n in range(40)))
    await asyncio.gather(
        *(
            new_agent("write")("edit", path="f", old_text=f"todo {n}\n", new_text=f"done {n}\n")
            for n in range(40)
        )
    )
    assert (project / "f").read_text() == "".join(f"done {n}\n" for n in range(40))


async def test_write_does_not_bury_a_change_that_its_agent_has_not_seen(writer, new_agent, project):
    assert await writer("write", path="new/f", content="a b") == "Created new/f."
    await new_agent("write")("edit", path="new/f", old_text="a", new_text="theirs")
    await writer("edit", path="new/f", old_text="b", new_text="mine")
    assert "changed since you read it" in await writer("write", path="new/f", content="a mine")
    assert await writer("read", path="new/f") == "1\ttheirs mine"
    await writer("edit", path="new/f", old_text="mine", new_text="ours")
    assert await writer("write", path="new/f", content="both") == "Replaced new/f."
    assert (project / "new/f").read_text() == "both"


@pytest.mark.needs("symlinks")
async def test_write_keeps_the_style_of_the_file_and_a_link_to_it(writer, project):
    (project / "f").write_bytes(b"\xef\xbb\xbfold\r\n")
    (project / "link").symlink_to("f")
    await writer("read", path="link")
    await writer("write", path="link", content="a\nb\n")
    assert (project / "f").read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"
    assert (project / "link").is_symlink()


async def test_a_failed_write_leaves_the_old_file_and_no_other(writer, project, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (project / "f").write_text("old")
    monkeypatch.setattr(Path, "replace", full)
    await writer("read", path="f")
    assert await writer("write", path="f", content="new") == "Error: write failed: No space left on device."
    assert [(file.name, file.read_text()) for file in project.iterdir()] == [("f", "old")]


@pytest.mark.needs("symlinks")
@pytest.mark.parametrize("path", ["../outside", "link", ".git/config", ".mcp.json", ".claude/settings.json"])
async def test_a_write_out_of_reach_is_refused_and_reported(writer, project, path):
    (project / "link").symlink_to("../outside")
    assert (await writer("write", path=path, content="x")).startswith("Error: ")
    assert len(writer.denials) == 1
    assert not (project / path).exists()


@pytest.mark.needs("posix")
async def test_a_pipe_is_neither_waited_on_nor_replaced(writer, project):
    os.mkfifo(project / "pipe")
    assert "is a pipe" in await writer("write", path="pipe", content="x")
    assert "is a pipe" in await writer("edit", path="pipe", old_text="a", new_text="b")
    assert (project / "pipe").is_fifo()


async def test_an_edit_does_not_cut_a_character_that_it_cannot_read(writer, project):
    before = '表示 = "\\"'.encode("shift_jis")
    (project / "a.txt").write_bytes(before)
    answer = await writer("edit", path="a.txt", old_text="\\", new_text="/", replace_all=True)
    assert "inside a character" in answer
    assert (project / "a.txt").read_bytes() == before
