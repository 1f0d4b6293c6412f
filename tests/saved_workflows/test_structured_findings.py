import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt

pytestmark = pytest.mark.anyio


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
