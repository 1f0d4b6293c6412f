import asyncio
import itertools

import pytest
import regex
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mcp_workflows.agents.tools import ripgrep, search
from mcp_workflows.workspace.programs import find_program
from tests.support.repository import write_files

needs_ripgrep = pytest.mark.skipif(not find_program("rg"), reason="ripgrep is not installed")

LINES = ["ab", "a b", "AB1", "é", "É b", "\u212a", "a\u00a0b", "٣", "{a}", "", "a.b\rb", "🐛"]
ATOMS = [
    *(
        "a",
        "b",
        "k",
        "é",
        "🐛",
        "\ufffd",
        " ",
        ".",
        r"\.",
        r"\w",
        r"\W",
        r"\s",
        r"\d",
        r"\n",
        r"\xe9",
        "[ab]",
        "[^a]",
    ),
    *("[à-ü]", "[[:upper:]]", r"\p{Lu}", r"[\d.]", r"\{", "(a|É)", "(?:ab|)", r"(a)\1", "a{,2}", "(?i:B)"),
]
EDGES = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?=b)", "(?!(a|b))", "(?<=a)", "|"]
piece = st.builds(str.__add__, st.sampled_from(ATOMS), st.sampled_from(["", "", "", "*", "+?", "?+", "{2}"]))
patterns = st.builds(
    lambda flags, pieces: flags + "".join(pieces),
    st.sampled_from(["", "", "(?i)", "(?s)"]),
    st.lists(piece | st.sampled_from(EDGES), min_size=1, max_size=3),
)


@needs_ripgrep
def test_answers_are_the_same_with_and_without_ripgrep(reader, project, monkeypatch):
    forms = [("", "\n", "utf-8"), ("\ufeff", "\r\n", "utf-8"), ("", "\n", "latin-1")]
    forms += [("\ufeff", "\r\n", "utf-16-le"), ("\ufeff", "\n", "utf-32-le")]
    texts = [*LINES, *map("\n".join, itertools.pairwise(LINES))]
    for number, (text, (mark, end, encoding)) in enumerate(itertools.product(texts, forms)):
        saved = mark + text.replace("\n", end) + end * (number % 2)
        (project / f"-{number}").write_bytes(saved.encode(encoding, "ignore"))

    def answer(pattern, fewest):
        monkeypatch.setattr(ripgrep, "FEWEST_FILES", fewest)
        return asyncio.run(reader("search", pattern=pattern, files_only=True))

    @settings(max_examples=40)
    @given(patterns)
    @example("$^")
    @example("(?s)$")
    @example(r"b$\n^a")
    def check(pattern):
        assert answer(pattern, 0) == answer(pattern, 10**6)

    check()


@needs_ripgrep
@pytest.mark.anyio
@pytest.mark.parametrize("pattern", ["needle", "(?i)NEEDLE", r"\bne+dle(?=\s)\s*\n", r"^\w{6}$"])
async def test_ripgrep_rules_out_the_files_that_cannot_match(project, monkeypatch, pattern):
    monkeypatch.setattr(ripgrep, "_COMMAND_CHARS", 2000)
    write_files(project, {str(number): "needle\n" if number == 70 else "hay\n" for number in range(100)})
    files = [(str(number), str(project / str(number))) for number in range(100)]
    sieve = ripgrep.Sieve(regex.compile(pattern), spans_lines=r"\n" in pattern)
    assert await sieve.sift(files) == [files[70]]
    (project / "3").unlink()
    assert {files[3], files[70]} <= set(await sieve.sift(files))


@pytest.mark.anyio
async def test_pages_follow_each_other_across_many_folders(reader, project):
    names = [f"{folder:02}/{file:02}" for folder in range(30) for file in range(20)]
    write_files(project, dict.fromkeys(names, "hit\n"))
    for tool, more in (("list", {}), ("search", {"pattern": "hit", "files_only": True})):
        *first, note = (await reader(tool, **more)).split("\n")
        assert "offset=500" in note and first + (await reader(tool, offset=500, **more)).split("\n") == names


@pytest.mark.anyio
async def test_a_large_file_is_searched_in_parts_with_the_right_line_numbers(reader, project, monkeypatch):
    monkeypatch.setattr(search, "PART_CHARS", 100)
    (project / "f").write_bytes(b"some hay\r\nneedle\r\n" * 50)
    assert (await reader("search", pattern="^needle$")).split() == [f"f:{n}:needle" for n in range(2, 101, 2)]
