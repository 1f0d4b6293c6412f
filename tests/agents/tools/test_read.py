import os
import re

import pytest

from mcp_workflows.agents.tools.files import open_regular
from mcp_workflows.domain.errors import Refusal

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "saved", ["é\n\nb\n", "é\n\nb", "é\r\n\r\nb\r\n", "\ufeffé\n\nb\n", "\ufeffé\r\n\nb"], ids=ascii
)
async def test_a_file_reads_the_same_however_it_was_saved(reader, project, saved):
    (project / "a.txt").write_bytes(saved.encode())
    assert await reader("read", path="a.txt") == "1\té\n2\t\n3\tb"


async def test_only_a_line_feed_ends_a_line_and_stray_bytes_do_no_harm(reader, project):
    (project / "a.txt").write_bytes("a\fb\u2028c\n".encode() + b"caf\xe9\n")
    assert await reader("read", path="a.txt") == "1\ta\fb\u2028c\n2\tcaf\ufffd"


@pytest.mark.parametrize("width", [1, 200])
async def test_following_the_pages_gives_every_line_once(reader, project, width):
    lines = [f"{number}{'x' * width}" for number in range(2500)]
    (project / "a.txt").write_text("\n".join(lines))
    got, offset = [], 1
    while True:
        page = (await reader("read", path="a.txt", offset=offset)).split("\n")
        more = re.fullmatch(r"\[More.*offset=(\d+)\]", page[-1])
        got += page[:-1] if more else page
        if not more:
            break
        offset = int(more[1])
    assert offset > 1
    assert got == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


async def test_a_page_that_ends_with_the_file_promises_no_more(reader, project):
    (project / "a.txt").write_text("a\nb\nc\n")
    assert await reader("read", path="a.txt", offset=2, limit=2) == "2\tb\n3\tc"
    assert (
        await reader("read", path="a.txt", limit=1)
        == "1\ta\n[More lines follow, 3 in all: read on with offset=2]"
    )
    assert await reader("read", path="a.txt", offset=9) == "Error: a.txt has only 3 lines."


@pytest.mark.parametrize("length", [2000, 2001, 2002, 100_000])
async def test_a_long_line_can_be_read_to_its_end(reader, project, length):
    line = ("0123456é89" * 10_000)[:length]
    (project / "min.js").write_bytes(f"first\r\n{line}\r\nlast\r\n".encode())
    _, piece, last = (await reader("read", path="min.js")).split("\n")
    got = ""
    while cut := re.fullmatch(r"2\t(.*) \[Line cut: read on with offset=2 column=(\d+)\]", piece):
        got += cut[1]
        piece = await reader("read", path="min.js", offset=2, column=int(cut[2]))
    assert (got + piece.removeprefix("2\t"), last) == (line, "3\tlast")


@pytest.mark.needs("posix")
async def test_the_start_of_a_file_larger_than_memory_is_read(reader, project):
    (project / "huge.log").write_text("line\n" * 3000)
    os.truncate(project / "huge.log", 2**38)
    assert (await reader("read", path="huge.log", limit=1)).startswith("1\tline\n[More")


@pytest.mark.needs("posix")
async def test_what_is_not_a_text_file_is_named_for_what_it_is(reader, project):
    (project / "logo.png").write_bytes(b"\x89PNG\0\0")
    (project / "empty.py").touch()
    (project / "src").mkdir()
    os.mkfifo(project / "pipe")
    assert "6 bytes of binary data" in await reader("read", path="logo.png")
    assert await reader("read", path="empty.py") == "[The file is empty.]"
    assert await reader("read", path="src") == "Error: src is a folder. Use list to see its files."
    assert "is a pipe" in await reader("read", path="pipe")
    assert "Did you mean empty.py" in await reader("read", path="emtpy.py")


@pytest.mark.needs("symlinks")
async def test_nothing_out_of_reach_is_read_and_each_try_is_reported(new_agent, project):
    (project.parent / "secret").write_text("hunter2")
    (project / "config.toml").write_text("hunter2")
    (project / "link").symlink_to("../secret")
    agent = new_agent(private=(project / "config.toml",))
    paths = ["../secret", str(project.parent / "secret"), "link", "config.toml"]
    for path in paths:
        answer = await agent("read", path=path)
        assert answer.startswith("Error: ") and "hunter2" not in answer
    assert len(agent.denials) == len(paths)
    assert "config.toml" not in await agent("read", path="config.tom")


@pytest.mark.needs("symlinks")
def test_a_folder_that_became_a_symlink_after_the_check_is_not_followed(project):
    (project.parent / "secret").write_text("hunter2")
    (project / "src").symlink_to(project.parent)
    with pytest.raises((Refusal, OSError)):
        open_regular(project / "src" / "secret")
