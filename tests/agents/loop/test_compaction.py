import pytest

from mcp_workflows.agents.loop.compaction import NOTE_TAKER
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

READ_BIG = Call("read", {"path": "big.txt"})
TOO_LONG = Answer(error="context")


@pytest.fixture(autouse=True)
def big_file(workspace):
    (workspace / "big.txt").write_text("The top.\n" + "The sea is wide and the sea is deep.\n" * 220)


def reader(window, reads):
    """A model with a real limit, which reads the file so many times and then answers."""
    left = iter(range(reads))

    def respond(request):
        size = len(request.raw) // 4
        if size > window:
            return TOO_LONG
        if request.system == NOTE_TAKER:
            return Answer("I have been reading big.txt.", input_tokens=size)
        return Answer("Done.", [] if next(left, None) is None else [READ_BIG], input_tokens=size)

    return respond


async def test_a_long_conversation_is_compacted_before_it_overflows(rig_for, server, api):
    server.respond = reader(window=12_000, reads=9)
    rig = rig_for(api, providers={api: {"context_window": 12_000}})
    assert await rig.run("Study the sea.") == "Done."
    assert max(len(request.raw) // 4 for request in server.requests) <= 12_000
    assert rig.link.turns == len(rig.link.usages) == len(server.requests) > 11
    summary = next(request for request in server.requests if request.system == NOTE_TAKER)
    after = "\n".join(server.requests[summary.number].user_texts)
    assert after.startswith("Study the sea.")
    assert "I have been reading big.txt." in after
    assert "The top." in after


async def test_an_overflow_is_compacted_when_the_window_is_smaller_than_known(rig, server):
    server.respond = reader(window=6_000, reads=5)
    assert await rig.run() == "Done."
    assert any(note.startswith("Compacted") for note in rig.link.texts("note"))


async def test_the_transcript_shrinks_until_it_fits(rig_for, server):
    server.respond = in_turn(Answer(calls=[READ_BIG]), TOO_LONG, TOO_LONG, "Notes.", "Done.")
    assert await rig_for().run() == "Done."
    assert len(server.requests[3].last_prompt) < len(server.requests[2].last_prompt) * 0.6


async def test_an_overflow_that_compaction_does_not_cure_fails_the_call(rig_for, server):
    server.respond = in_turn(Answer(calls=[READ_BIG]), TOO_LONG, "Notes.", TOO_LONG)
    with pytest.raises(CallFailure) as failure:
        await rig_for().run()
    assert (failure.value.cause, len(server.requests)) == (Cause.CONTEXT, 4)


async def test_the_first_and_the_current_prompt_outlast_compactions(rig_for, server):
    rig = rig_for(providers={"anthropic": {"context_window": 12_000}})
    await rig.run("Study the sea.")
    await rig.go_on("A passing question.")
    server.respond = reader(window=12_000, reads=9)
    await rig.go_on("Now measure it.", fork=True)
    assert len(rig.link.texts("note")) > 1
    kept = server.requests[-1].first_prompt
    assert kept.startswith("Study the sea.")
    assert kept.endswith("Now measure it.")
    assert kept.count("was compacted") == 1


async def test_a_prompt_that_fills_the_window_itself_is_not_compacted_at_every_turn(rig_for, server):
    small = Answer(calls=[Call("read", {"path": "notes.txt"})], reports_usage=False)
    server.respond = in_turn(small, small, "Done.")
    await rig_for(providers={"anthropic": {"context_window": 12_000}}).run("word " * 8_000)
    assert len(server.requests) == 3
