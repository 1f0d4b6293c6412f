import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def quoted_lines(project):
    write_files(project, {"a.py": "x\n" * 9, "src/b.py": "x\nx\n", "b": "x\n"})


def rows(*places, whole=True, **columns):
    return {
        "rows": [{"file": f, "line": n, "quote": "x", **columns} for f, n in places],
        "searchedAll": whole,
    }


async def test_rows_have_the_chosen_columns_and_overlaps_count_once(run):
    answers = {
        "Divide": {"paths": ["src", "."]},
        'In "src"': rows(("src/b.py", 2), ("src/b.py", 1), guarded=True),
        'In "."': rows(("./src/b.py", 1), ("a.py", 9), guarded=False),
    }
    args = {"find": "routes", "columns": {"guarded": {"type": "boolean"}}}
    done = await run("structured-findings", args, by_prompt(answers))
    assert (done.status, done.result["complete"]) == ("completed", True)
    assert [(row["file"], row["line"], row["guarded"]) for row in done.result["rows"]] == [
        ("a.py", 9, False),
        ("src/b.py", 1, True),
        ("src/b.py", 2, True),
    ]


async def test_a_path_that_was_not_searched_is_named(run):
    answers = {'In "a"': FAILS, 'In "b"': rows(("b", 1), whole=False, note="TODO")}
    done = await run("structured-findings", {"paths": ["a", "b"]}, by_prompt(answers))
    assert done.result["summary"] == "Incomplete. Searched 0 of 2 paths. Rows found: 1."
    assert done.result["notCovered"] == ["a: its agent failed.", "b: the agent did not search all of it."]


async def test_a_failed_division_fails_the_run(run):
    done = await run("structured-findings", "routes", by_prompt({"routes": FAILS}))
    assert done.status == "failed" and "nothing was searched" in done.error


@pytest.mark.parametrize(
    "place", ["tracked", pytest.param("ignored", marks=pytest.mark.needs("bash", "confinement"))]
)
async def test_each_quote_must_be_at_its_line(run, project, place):
    text = "\ufeff# TODO: first\r\npass\r\n\t# TODO:  a | 'b' `c`\r\n# TODO: far\r\n"
    write_files(project, {"-é x.py": text, ".gitignore": "*x.py" if place == "ignored" else ""})
    said = [
        (1, "# TODO: first"),
        (3, "# TODO: a | 'b' `c`"),
        (2, "TODO: far"),
        (2, "# TODO: made up"),
        (2, " "),
    ]
    found = [{"file": "-é x.py", "line": line, "quote": quote, "note": "A note"} for line, quote in said]
    done = await run(
        "structured-findings", {"paths": ["."]}, by_prompt({"": {"rows": found, "searchedAll": True}})
    )
    assert [row["line"] for row in done.result["rows"]] == [1, 3, 4]
    assert [row["quote"] for row in done.result["rejected"]] == ["# TODO: made up", " "]
    assert done.result["notCovered"] == ["-é x.py:2: the quote is not in that file, so the row was dropped."]
    assert "| `-é x.py:3` | `` # TODO: a \\| 'b' `c` `` | A note |" in done.result["report"]


@pytest.mark.needs("bash", "confinement")
async def test_a_row_in_a_file_that_is_not_there_is_dropped(run):
    done = await run(
        "structured-findings", {"paths": ["."]}, by_prompt({"": rows(("no.py", 1), ("b", 1), note="")})
    )
    assert [[row["file"] for row in done.result[key]] for key in ("rows", "rejected")] == [["b"], ["no.py"]]
