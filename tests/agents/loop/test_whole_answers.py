"""An answer is what the model meant as its answer, once, and only if it finished."""

import json

import pytest

from mcp_workflows.domain.errors import CallFailure, Cause
from tests.support.model_server import Answer, Call, anthropic, chat, google, in_turn, responses

pytestmark = pytest.mark.anyio

WIRES = {"anthropic": anthropic, "openai": responses, "google": google}
HALF = "The three bugs are: 1. the"


def rewritten(answer, old, new):
    """Answers with the wire's own events, in whose JSON `old` has become `new`."""

    def respond(request):
        text = json.dumps(list(WIRES.get(request.api, chat).events(request, answer)))
        assert old in text
        return Answer(events=json.loads(text.replace(old, new)))

    return respond


def messages(*said, calls=()):
    """A Responses answer with a message for each (phase, text)."""

    def respond(request):
        whole = responses.whole(request, Answer(calls=calls))
        whole["output"][:0] = [
            {**responses.whole(request, Answer(text))["output"][0], "phase": phase} for phase, text in said
        ]
        return Answer(events=list(responses.events_of(whole)))

    return respond


def one_after_another(*responders):
    return lambda request: responders[request.number - 1](request)


@pytest.mark.parametrize("model", [None, "an-open-model"])
@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ([("commentary", "Checking whether NO holds."), ("final_answer", "YES")], "YES"),
        ([("final_answer", "YES"), ("commentary", "That was easy.")], "YES"),
        ([("final_answer", "One bug."), ("final_answer", "Another.")], "One bug.\n\nAnother."),
        ([(None, "One bug."), (None, "Another.")], "One bug.\n\nAnother."),
    ],
)
async def test_commentary_is_no_part_of_an_answer_and_messages_stay_apart(
    rig_for, server, model, said, answer
):
    server.respond = messages(*said)
    rig = rig_for("openai", model)
    assert await rig.run() == answer
    assert rig.link.texts("assistant") == ["\n\n".join(text for _, text in said)]


async def test_commentary_alone_is_no_answer(rig_for, server):
    server.respond = one_after_another(messages(("commentary", "Let me see.")), lambda _: "YES")
    assert await rig_for("openai").run() == "YES"


async def test_commentary_is_sent_back_with_its_phase(rig_for, server):
    reads = messages(("commentary", "Reading."), calls=[Call("read", {"path": "notes.txt"})])
    server.respond = one_after_another(reads, lambda _: "Red.")
    await rig_for("openai").run()
    assert [item["phase"] for item in server.requests[1].body["input"] if "phase" in item] == ["commentary"]


def gemini_chunk(hop, text, **candidate):
    content = {"role": "model", "parts": [{"text": text}]}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
    return {"responseId": hop, "candidates": [{"content": content, **candidate}], "usageMetadata": usage}


async def test_an_answer_that_googles_sdk_continues_has_each_piece_once(rig_for, server):
    first = [gemini_chunk("1", "A B "), gemini_chunk("1", "C ", continuationToken="b25l")]
    first.append(gemini_chunk("1", "D ", finishReason="CONTINUATION", continuationToken="dHdv"))
    second = [gemini_chunk("2", "E "), gemini_chunk("2", "F", finishReason="STOP")]
    server.respond = in_turn(Answer(events=first), Answer(events=second))
    rig = rig_for("google")
    assert await rig.run() == "A B C D E F"
    assert server.requests[1].body["continuationToken"] == "dHdv"
    assert rig.link.usage.output == 40


async def test_a_continuation_that_would_repeat_text_is_a_broken_stream(rig_for, server):
    first = [gemini_chunk("1", "A ", continuationToken="b25l"), gemini_chunk("1", "B ")]
    server.respond = in_turn(
        Answer(events=first), Answer(events=[gemini_chunk("2", "B C", finishReason="STOP")])
    )
    with pytest.raises(CallFailure) as failure:
        await rig_for("google").run()
    assert failure.value.cause is Cause.CONNECTION


@pytest.mark.filterwarnings("ignore:.*is not a valid FinishReason")
@pytest.mark.parametrize(
    ("api", "stop", "known", "unknown"),
    [
        ("google", "end", "STOP", "OTHER"),
        ("google", "end", "STOP", "A_NEW_REASON"),
        ("anthropic", "end", "end_turn", "a_new_reason"),
        ("openai", "length", "max_output_tokens", "max_messages"),
        ("openai-chat", "end", "stop", "insufficient_system_resource"),
        ("openrouter", "end", "stop", "a_new_reason"),
    ],
)
async def test_an_unknown_reason_to_stop_is_no_answer(rig_for, server, api, stop, known, unknown):
    server.respond = rewritten(Answer(HALF, stop=stop), f'"{known}"', f'"{unknown}"')
    with pytest.raises(CallFailure, match=unknown) as failure:
        await rig_for(api).run()
    assert failure.value.cause is Cause.PROVIDER


async def test_a_response_that_is_incomplete_for_no_reason_is_no_answer(rig_for, server):
    server.respond = rewritten(Answer(HALF, stop="length"), '{"reason": "max_output_tokens"}', "null")
    with pytest.raises(CallFailure):
        await rig_for("openai").run()


async def test_after_an_unknown_reason_the_model_is_asked_again(rig_for, server):
    server.respond = one_after_another(rewritten(Answer(HALF), '"STOP"', '"OTHER"'), lambda _: "All three.")
    assert await rig_for("google").run() == "All three."


@pytest.mark.parametrize("word", ["eos", "eos_token", "end_turn", "stop_sequence", "STOP"])
async def test_other_servers_words_for_a_finished_answer_are_known(rig_for, server, word):
    server.respond = rewritten(Answer("Red."), '"stop"', f'"{word}"')
    assert await rig_for("openai-chat").run() == "Red."


async def test_a_clients_unknown_reason_to_stop_is_no_answer(rig_for):
    class Interrupted:
        supports_tools = True

        async def sample(self, request):
            return {"content": {"type": "text", "text": HALF}, "model": "m", "stopReason": "interrupted"}

    with pytest.raises(CallFailure, match="interrupted"):
        await rig_for(spec="sampling", sampling=Interrupted()).run()


@pytest.mark.parametrize("api", ["openai-chat", "openai"])
async def test_reasoning_that_shows_only_in_the_total_is_output(rig_for, server, api):
    answer = Answer("Red.", input_tokens=1000, output_tokens=100)
    server.respond = rewritten(answer, '"total_tokens": 1100', '"total_tokens": 5100')
    rig = rig_for(api, "grok", prices={f"{api}:grok": {"input": 0, "output": 1000}})
    await rig.run()
    assert (rig.link.usage.input, rig.link.usage.output) == (1000, 4100)
    assert rig.link.usage.usd == pytest.approx(4.1)
