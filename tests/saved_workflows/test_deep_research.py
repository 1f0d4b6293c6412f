import pytest

from mcp_workflows.domain.errors import Refusal
from tests.saved_workflows.scripted import FAILS, by_prompt, verdict

pytestmark = pytest.mark.anyio

SEARCHING = {"web": True, "api": "openai"}


def claims(*names):
    return {"claims": [{"claim": f"{n} holds", "url": f"https://{n}.example", "quote": n} for n in names]}


async def test_the_answer_is_written_from_the_claims_that_stand(run):
    answers = {
        "Answer this question": "Yes [1].",
        "already tried": {"inquiries": ["first", "gap"]},
        "Plan research": {"inquiries": ["first", "second"]},
        "this: first": claims("a", "wrong"),
        "this: second": claims("a", "b"),
        "this: gap": claims("b", "c"),
        "wrong holds": verdict("refuted"),
        "Try to refute": verdict("confirmed"),
    }
    done = await run(
        "deep-research", {"question": "Is it?", "effort": "high"}, by_prompt(answers), **SEARCHING
    )
    assert done.status == "completed"
    assert done.result["summary"] == "Answered. Claims: 3 confirmed, 0 unconfirmed, 1 refuted."
    assert done.result["answer"] == "Yes [1]."
    assert done.result["sources"] == [
        "[1] https://a.example",
        "[2] https://b.example",
        "[3] https://c.example",
    ]
    assert "wrong holds" not in done.prompts[-1].partition("Refuted,")[0]
    assert len(done.prompts) == 2 + 3 + 4 + 1


async def test_failures_are_named_and_refute_nothing(run):
    answers = {
        "Plan research": {"inquiries": ["first", "second", "third"]},
        "this: first": claims("a"),
        "this: second": claims(),
        "": FAILS,
    }
    done = await run("deep-research", "Is it?", by_prompt(answers), **SEARCHING)
    assert done.result["notCovered"] == [
        "No source was found for: second",
        "The agent failed for: third",
        "A verifier failed, so this is unverified: a holds",
        "The answer: its agent failed.",
    ]
    assert [claim["verdict"] for claim in done.result["claims"]] == ["unverified"]


async def test_without_claims_no_answer_is_made_up(run):
    done = await run("deep-research", "Is it?", by_prompt({"": FAILS}), **SEARCHING)
    assert (done.status, done.result["answer"]) == ("completed_with_errors", None)
    assert done.result["summary"].startswith("Incomplete. No answer.")
    assert len(done.prompts) == 2


async def test_a_model_that_cannot_search_is_refused(run):
    with pytest.raises(Refusal, match="search the web"):
        await run("deep-research", "Is it?", by_prompt({}), web=True, api="openai-chat")
