import json

import pytest
from pydantic_ai.messages import ModelResponse, NativeToolCallPart, NativeToolReturnPart, TextPart

from mcp_workflows.agents.loop.final_text import final_text
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.agents.loop.test_continuing import READ, READ_LOG, write, writing
from tests.agents.loop.test_conversations import BUGS, extends
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio


async def test_an_empty_turn_gets_a_nudge(rig, server):
    empty = Answer(" ", thinking="Hm.")
    server.respond = in_turn(empty, empty, Answer(calls=[READ]), empty, "Red.")
    assert await rig.run() == "Red."
    assert "was empty" in server.requests[1].last_prompt
    assert extends(server.requests[1], server.requests[0])


async def test_an_answer_that_was_cut_short_is_continued_and_joined(rig, server):
    cut = [Answer(text, stop="length") for text in ("The light", "house is ")]
    server.respond = in_turn(Answer("Looking.", [READ]), *cut, "red.")
    assert await rig.run() == "The lighthouse is red."
    assert "Write the rest" in server.requests[-1].last_prompt
    assert await rig.go_on(None) == "The lighthouse is red."
    server.respond = in_turn("Tall.")
    assert await rig.go_on("And its height?") == "Tall."


async def test_an_empty_turn_in_the_middle_loses_no_piece(rig, server):
    server.respond = in_turn(Answer("The lighthouse", stop="length"), Answer(""), " is red.")
    assert await rig.run() == "The lighthouse is red."
    assert "Write the rest" in server.requests[-1].last_prompt


async def test_json_that_was_cut_short_is_joined(rig_for, server):
    server.respond = in_turn(Answer('{"bugs": 12, "why": "ty', stop="length"), 'pos"}')
    assert json.loads(await rig_for().run(schema=BUGS)) == {"bugs": 12, "why": "typos"}


async def test_a_tool_call_that_was_cut_short_is_not_run(rig, server, workspace):
    server.respond = in_turn(Answer("Writing.", [write("a.txt")], stop="length"), "Too long.")
    assert await rig.run(scope=writing(rig)) == "Too long."
    assert "none of its tool calls ran" in server.requests[1].last_prompt
    assert not (workspace / "a.txt").exists()


@pytest.mark.parametrize("cycle", [[READ], [READ, READ_LOG], [READ, Call("teleport"), READ_LOG]])
async def test_going_round_in_circles_brings_a_nudge_and_then_a_failure(rig_for, server, cycle):
    server.respond = lambda request: Answer(calls=[cycle[len(request.tool_results) % len(cycle)]])
    with pytest.raises(CallFailure, match="got the same answer") as failure:
        await rig_for().run()
    assert failure.value.cause is Cause.REPEATING
    assert len(server.requests) <= 10
    assert sum("same tool call" in text for text in server.requests[-1].user_texts) == 1


async def test_the_same_call_with_new_answers_is_progress(rig_for, server, workspace):
    def respond(request):
        (workspace / "notes.txt").write_text(f"Step {request.number // 2}.\n")
        return Answer(calls=[READ]) if request.number < 14 else "Done."

    server.respond = respond
    assert await rig_for().run() == "Done."
    assert len(server.requests[-1].user_texts) == 1


SEARCH = [NativeToolCallPart("web_search", {"query": "q"}), NativeToolReturnPart("web_search", [])]
FINDINGS = "It was built in 1871. " * 30


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["Let me search.", *SEARCH, "Once more.", *SEARCH, "It is ", "red."], "It is red."),
        (["It is red.", *SEARCH], "It is red."),
        (["Let me search.", *SEARCH, FINDINGS, *SEARCH, "It is red."], f"{FINDINGS}\n\nIt is red."),
    ],
)
def test_a_web_answer_leaves_out_the_narration(parts, text):
    assert final_text([ModelResponse([TextPart(p) if isinstance(p, str) else p for p in parts])]) == text
