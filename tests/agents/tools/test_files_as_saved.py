"""The file tools on files as repositories hold them."""

import codecs
from hashlib import blake2s

import pytest

from mcp_workflows.agents.tools.toolbox import still_holds
from mcp_workflows.domain.backend import Observation
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
async def test_a_file_with_a_byte_order_mark_is_text_and_keeps_its_encoding(writer, project, encoding):
    file = project / "q.sql"
    file.write_bytes("\ufeffSELECT é\r\nFROM a\r\n".encode(encoding))
    assert await writer("read", path="q.sql") == "1\tSELECT é\n2\tFROM a"
    assert await writer("search", pattern="^SELECT é$") == "q.sql:1:SELECT é"
    await writer("edit", path="q.sql", old_text="FROM a", new_text="FROM 🐛\nLIMIT 1")
    assert file.read_bytes() == "\ufeffSELECT é\r\nFROM 🐛\r\nLIMIT 1\r\n".encode(encoding)
    await writer("write", path="q.sql", content="GO\n")
    assert file.read_bytes() == "\ufeffGO\r\n".encode(encoding)


LATIN = b"caf\xe9 = 1\n"


@pytest.mark.parametrize(
    ("saved", "tool", "arguments", "advice"),
    [
        (LATIN, "write", {"content": "caf\ufffd = 2\n"}, "Use edit"),
        (LATIN, "edit", {"old_text": "caf\ufffd = 1", "new_text": "x"}, "on either side"),
        (LATIN, "edit", {"old_text": "1", "new_text": "'é'"}, "only ASCII"),
        (b"\x89PNG\0\0", "write", {"content": "x"}, "binary"),
        (codecs.BOM_UTF16_LE + b"a\0b", "edit", {"old_text": "a", "new_text": "x"}, "damaged UTF-16"),
        (b"x" * 3000, "write", {"content": "xx [Line cut: read on with offset=1 column=2001]"}, "had cut"),
    ],
    ids=range(6),
)
async def test_no_tool_damages_what_read_could_not_show(writer, project, saved, tool, arguments, advice):
    (project / "f").write_bytes(saved)
    assert advice in await writer(tool, path="f", **arguments)
    assert ((project / "f").read_bytes(), writer.effects) == (saved, ["read"])


async def test_lines_that_stay_keep_their_own_endings(writer, project):
    (project / "f").write_bytes(b"a\nb\r\nc\nd\r\n")
    await writer("write", path="f", content="a\nb\nnew\nc\nd\n")
    assert (project / "f").read_bytes() == b"a\nb\r\nnew\nc\nd\r\n"
    await writer("edit", path="f", old_text="a\nb\nnew", new_text="a\nb\nold")
    assert (project / "f").read_bytes() == b"a\nb\r\nold\nc\nd\r\n"


@pytest.mark.parametrize("folder", ["[id]", "[user-id]", "[...slug]", "[[...slug]]", "(shop)", "{{name}}"])
async def test_a_glob_finds_a_folder_by_its_name_as_written(reader, project, folder):
    write_files(project, {f"app/{folder}/page.tsx": "", "app/other/page.tsx": ""})
    assert await reader("list", glob=f"app/{folder}/*.tsx") == f"app/{folder}/page.tsx"
    assert await reader("list", glob=f"**/{folder}/*.{{ts,tsx}}") == f"app/{folder}/page.tsx"


@pytest.mark.parametrize("first_line", ["def save_30(user):", "def save_30(usr):"])
async def test_the_nearest_text_is_in_the_function_that_was_meant(writer, project, first_line):
    shared = "connection = database.connect(settings.DATABASE_URL)"
    (project / "f").write_text("".join(f"def save_{n}(user):\n    {shared}\n\n" for n in range(40)))
    answer = await writer("edit", path="f", old_text=f"{first_line}\n  {shared}", new_text="x")
    assert answer.endswith(f"\n91\tdef save_30(user):\n92\t    {shared}")


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("lines", [6, 5000])
async def test_a_part_of_a_file_comes_with_its_line_count(reader, project, lines, end):
    (project / "f").write_text("\n".join(["x"] * lines) + end)
    answer = await reader("read", path="f", offset=4, limit=2)
    assert answer.endswith(f"[More lines follow, {lines} in all: read on with offset=6]")


async def test_answers_that_the_last_release_recorded_still_hold(reader, project):
    (project / "f").write_text("a\nb\n")
    nothing = "[No matches. Files that git ignores were left out; ignored=true includes them.]"
    recorded = [
        ("read", {"path": "f", "limit": 1}, "1\ta\n[More lines follow: read on with offset=2]"),
        ("search", {"pattern": r"x\s"}, nothing),
    ]
    seen = [
        Observation(*call, blake2s(text.encode(), digest_size=16).hexdigest()) for *call, text in recorded
    ]
    await reader("read", path="f", limit=1)
    assert await still_holds(reader.scope, seen)
    (project / "f").write_text("a\nb\nc\n")
    assert not await still_holds(reader.scope, reader.observations)


@pytest.mark.parametrize(
    "pattern", [r"call\(\n\s*first", "call\\(\n +first", r"(?s)call.*?first", r"call[\s\S]*?first"]
)
async def test_a_pattern_that_asks_for_a_line_break_spans_lines(reader, project, pattern):
    (project / "f").write_bytes(b"a\r\ncall(\r\n  first, call(\r\n  first)\r\nz\r\n")
    answer = await reader("search", pattern=pattern, context_lines=1)
    assert answer.split("\n") == ["1-a", "f:2:call(", "f:3:  first, call(", "f:4:  first)", "5-z"]


async def test_a_pattern_that_would_match_only_across_lines_says_why_it_does_not(reader, project):
    (project / "f").write_text("call(\n  first)\n")
    assert r"within one line, unless the pattern has \n" in await reader("search", pattern=r"call\(\s*first")
    assert "one line" not in await reader("search", pattern=r"no\\name")
