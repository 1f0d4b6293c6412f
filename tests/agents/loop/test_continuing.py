"""A task goes on from any checkpoint, and takes messages between its turns."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from mcp_workflows.agents.loop.compaction import NOTE_TAKER
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import CallFailure
from tests.agents.contract import RecordingLink
from tests.agents.loop.test_conversations import BUGS, extends
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

READ = Call("read", {"path": "notes.txt"})
READ_LOG = Call("read", {"path": "log.txt"})


def write(name):
    return Call("write", {"path": name, "content": "New.\n"})


def writing(rig):
    return replace(rig.task.scope, access=Access.WRITE)


class Crash(BaseException):
    pass


class CrashingLink(RecordingLink):
    """Ends the task as its nth tool is about to run."""

    def __init__(self, nth):
        super().__init__()
        self.nth = nth

    async def before_tool(self, effect):
        await super().before_tool(effect)
        if len(self.effects) == self.nth:
            raise Crash


async def test_no_checkpoint_leads_to_a_response_being_asked_for_twice(rig, server):
    turns = [
        Answer("One.", [READ, READ_LOG], thinking="Both."),
        Answer("Two.", [READ]),
        Answer(value={"bugs": 1}),
    ]
    server.respond = lambda request: turns[len(request.assistant_texts)]
    await rig.run(schema=BUGS)
    whole = [request.raw for request in server.requests]
    checkpoints = rig.link.checkpoints
    assert all(later.startswith(f"{earlier}\n") for earlier, later in pairwise(checkpoints))
    for checkpoint, left in zip(checkpoints, [3, 2, 2, 2, 1, 1, 0, 0], strict=True):
        before = len(server.requests)
        assert await rig.run(None, schema=BUGS, conversation=checkpoint) == '{"bugs": 1}'
        assert len(server.requests) - before == left
        assert not left or server.requests[before].raw == whole[-left]


@pytest.mark.parametrize("prompt", [None, "Now check it."])
async def test_a_write_in_flight_is_named_and_not_run_again(rig, server, workspace, prompt):
    server.respond = in_turn(Answer(calls=[write("a.txt"), write("b.txt"), READ]), "Checked.")
    with pytest.raises(Crash):
        await rig.run(link=CrashingLink(2), scope=writing(rig))
    (workspace / "a.txt").write_text("Changed since.\n")
    assert await rig.go_on(prompt, scope=writing(rig)) == "Checked."
    finished, in_flight, read = server.requests[1].tool_results
    assert "a.txt" in finished
    assert "may or may not have taken effect" in in_flight
    assert "The lighthouse is red." in read
    told = "\n".join(server.requests[1].user_texts)
    assert "b.txt" in told
    assert "a.txt" not in told
    assert told.endswith(prompt or "rely on it.")
    assert all((prompt or "") in checkpoint for checkpoint in rig.link.checkpoints)
    assert (workspace / "a.txt").read_text() == "Changed since.\n"
    assert not (workspace / "b.txt").exists()


async def test_an_answer_does_not_stand_if_a_write_of_its_turn_was_cut_off(rig_for, server):
    rig = rig_for()
    server.respond = in_turn(Answer(calls=[write("a.txt")], value={"bugs": 0}), Answer(value={"bugs": 1}))
    with pytest.raises(Crash):
        await rig.run(link=CrashingLink(1), scope=writing(rig), schema=BUGS)
    assert await rig.go_on(None, scope=writing(rig), schema=BUGS) == '{"bugs": 1}'


async def test_a_conversation_of_the_first_format_goes_on(rig_for, server):
    rig, stored = rig_for(), Path(__file__).with_name("loop-1.jsonl").read_text().rstrip("\n")
    assert await rig.run(None, schema=BUGS, conversation=stored) == '{"bugs": 1}'
    assert server.requests == []
    server.respond = in_turn("Ada.")
    assert await rig.run("Name the keeper.", conversation=stored) == "Ada."
    notes, log, received = server.requests[0].tool_results
    assert ("red" in notes, "Ada" in log, received) == (True, True, "Received.")


async def test_a_message_comes_before_the_next_turn_and_extends_the_request(rig, server):
    link, turns = RecordingLink(), in_turn(Answer(calls=[READ]), "It is red.", "Rouge.")

    def respond(request):
        link.messages += {1: ["Be brief."], 2: ["In French, \ud83d please."]}.get(request.number, [])
        return turns(request)

    server.respond = respond
    assert await rig.run(link=link) == "Rouge."
    first, second, third = server.requests
    assert (second.last_prompt, third.last_prompt) == ("Be brief.", "In French, \ufffd please.")
    assert extends(second, first)
    assert extends(third, second)
    assert "Be brief." in link.conversation


async def test_a_message_and_the_task_outlast_compactions(rig_for, server):
    link = RecordingLink()
    full = [Answer(calls=[READ]), Answer(error="context"), "Notes."]
    turns = in_turn("Fine.", *full, *full, "Done.")
    server.respond = turns
    rig = rig_for()
    await rig.run("Study the sea.")
    link.messages.append("Leave the keeper alone.")
    route = replace(rig.task.route, effort="low")
    assert await rig.run("Measure it.", link, conversation=rig.link.conversation, route=route) == "Done."
    assert "\n".join(server.requests[-1].user_texts).endswith("Measure it.\nLeave the keeper alone.")
    notes = [request for request in server.requests if request.system == NOTE_TAKER]
    assert [request.effort for request in notes] == [server.requests[-1].effort] * 2
    assert server.requests[-1].effort


async def test_a_paused_turn_goes_on_unless_a_new_prompt_comes(rig_for, server):
    rig, server.respond = rig_for(), in_turn(Answer("Searching.", stop="pause"), "Red.")
    with pytest.raises(CallFailure):
        await rig.run(link=RecordingLink(max_turns=1))
    paused = rig.link.conversation
    assert await rig.run(None, conversation=paused) == "Red."
    assert await rig.run("Be quick.", conversation=paused) == "Red."
    assert [request.assistant_texts for request in server.requests[1:]] == [["Searching."], []]
    assert "Searching." not in rig.link.conversation
