import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt

pytestmark = pytest.mark.anyio

OPINION = {
    "strengths": [],
    "concerns": [{"concern": "No way back", "evidence": "a.py:1", "blocking": True}],
    "stance": "revise",
}
RULING = {"reasoning": "It holds.", "disagreements": [], "actions": ["Add a rollback"], "verdict": "revise"}


async def test_the_chair_weighs_the_opinions_and_is_told_who_was_not_heard(run):
    done = await run(
        "review-panel", "The plan", by_prompt({"You chair": RULING, "alone: Risk": FAILS, "": OPINION})
    )
    assert done.result["summary"] == "Incomplete. Verdict: revise. Heard 3 of 4 panelists."
    assert done.result["ruling"] == RULING
    assert done.prompts[-1].count("No way back") == 3
    assert "no sign of approval: Risk" in done.prompts[-1]


async def test_a_whole_panel_completes(run):
    args = {"subject": "The plan", "lenses": ["Cost: money", "Cost: time"]}
    done = await run("review-panel", args, by_prompt({"You chair": RULING, "": OPINION}))
    assert (done.status, done.result["complete"]) == ("completed", True)
    assert [opinion["lens"] for opinion in done.result["opinions"]] == args["lenses"]


@pytest.mark.parametrize(
    ("fails", "gap"), [("You chair", "the chair failed"), ("alone: b", "more than half")]
)
async def test_there_is_no_verdict_without_a_chair_or_a_majority(run, fails, gap):
    done = await run(
        "review-panel", {"subject": "x", "lenses": ["a", "b"]}, by_prompt({fails: FAILS, "": OPINION})
    )
    assert done.result["ruling"] is None
    assert done.result["summary"].startswith("Incomplete. No verdict.")
    assert gap in done.result["notCovered"][-1]
