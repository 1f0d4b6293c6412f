import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt

pytestmark = pytest.mark.anyio

FOLDER = {"couldRead": True, "purpose": "Halves numbers.", "mainFiles": [], "dependsOn": [], "notes": ""}


async def test_the_children_feed_the_overview(run):
    answers = {
        "List the folders": {"folders": ["src", "lib"]},
        "Describe": FOLDER,
        "Answer this": "It halves.",
    }
    done = await run("compose", None, by_prompt(answers))
    assert (done.status, done.result["overview"]) == ("completed", "It halves.")
    assert [folder["folder"] for folder in done.result["folders"]] == ["src", "lib"]
    assert done.prompts[-1].count("Halves numbers.") == 2


async def test_a_failed_child_is_named_to_the_writer_and_the_caller(run):
    answers = {'folder "a"': FOLDER, 'folder "b"': {**FOLDER, "couldRead": False}, "": FAILS}
    done = await run("compose", {"folders": ["a", "b", "c"]}, by_prompt(answers))
    assert done.result["summary"] == "Incomplete. Described 1 of 3 folders."
    assert done.result["notCovered"] == [
        "b: the agent could not read it.",
        "c: its agent failed.",
        "The overview: its agent failed.",
    ]
    assert "c: its agent failed." in done.prompts[-1]
