import asyncio
import json
import threading

import pytest

from mcp_workflows.agents.requests import warmup
from mcp_workflows.domain.errors import CallFailure
from tests.agents.contract import RecordingLink
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

BUGS = {"type": "object", "properties": {"bugs": {"type": "integer"}, "why": {"type": "string"}}}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
READING = Answer("Looking.", [Call("read", {"path": "notes.txt", "offset": 1})], thinking="Read first.")
LONG_INSTRUCTIONS = "Follow the house style. " * 500
MARKERS = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options")


def pieces(request):
    """A request as a provider's cache sees it: tools, system prompt, then messages, without markers."""
    body = json.loads(
        request.raw, object_hook=lambda node: {k: v for k, v in node.items() if k not in MARKERS}
    )
    messages = body.pop({"openai": "input", "google": "contents"}.get(request.api, "messages"))
    return [json.dumps(piece) for piece in (body, *messages)]


def extends(later, earlier):
    return pieces(later)[: len(pieces(earlier))] == pieces(earlier)


async def test_forks_share_their_prefix_whatever_their_schema(rig, server):
    server.respond = in_turn(READING, Answer(value={"bugs": 1}, thinking="Done."), Answer(value=[3]), "Ada.")
    await rig.run(schema=BUGS)
    parent = rig.link.conversation
    assert await rig.run("List lines.", schema=NUMBERS, conversation=parent, fork=True) == "[3]"
    assert await rig.run("Name the keeper.", conversation=parent, fork=True) == "Ada."
    first, last, numbers, name = server.requests
    assert extends(last, first)
    assert extends(numbers, last)
    assert pieces(numbers)[:-1] == pieces(name)[:-1]
    assert json.dumps(NUMBERS) in numbers.last_prompt
    assert "Answer in text" in name.last_prompt


async def test_a_continuation_extends_the_last_request(rig, server):
    server.respond = in_turn(READING, "Red.", Answer(value={"bugs": 0}))
    await rig.run()
    assert await rig.go_on("Count bugs.", schema=BUGS) == '{"bugs": 0}'
    assert extends(server.requests[2], server.requests[1])


async def test_agents_share_their_tools_and_system_prompt(rig, server):
    await rig.run("One.", instructions="House rules.")
    await rig.run("Two.", instructions="House rules.")
    assert pieces(server.requests[0])[:-1] == pieces(server.requests[1])[:-1]


async def test_anthropic_gets_cache_markers_on_the_preamble_and_where_forks_part(rig_for, server):
    rig = rig_for("anthropic")
    await rig.run()
    await rig.go_on("Fork.", fork=True)
    body = server.requests[1].body
    marked = [body, body["tools"][-1], body["system"][-1], body["messages"][1]["content"][-1]]
    assert all("cache_control" in part for part in marked)
    for _ in range(3):
        await rig.go_on("A fork of a fork.", fork=True)
    assert server.requests[-1].raw.count(b'"cache_control"') <= 4


async def test_a_cut_off_attempt_goes_on_from_its_last_whole_turn(rig, server):
    server.respond = in_turn(READING, Answer("It is re", [Call("list")], breaks="drop"), "Red.")
    with pytest.raises(CallFailure):
        await rig.run()
    assert await rig.go_on(None) == "Red."
    assert server.requests[2].raw == server.requests[1].raw


async def test_a_conversation_goes_on_after_its_first_request_failed(rig, server):
    server.respond = in_turn(Answer(stop="refusal"), "Red.")
    with pytest.raises(CallFailure):
        await rig.run("First.")
    assert await rig.go_on("Second.") == "Red."
    assert "\n".join(server.requests[1].user_texts) == "First.\nSecond."


async def test_an_answer_that_was_checkpointed_is_not_paid_for_again(rig_for, server):
    rig = rig_for()
    answer = await rig.run()
    assert await rig.go_on(None) == answer
    assert len(server.requests) == 1


async def test_a_conversation_moves_between_providers(rig_for, server):
    conversation = None
    for api in ("anthropic", "google", "openai", "openai-chat", "anthropic"):
        server.respond, rig = in_turn(READING, "Red."), rig_for(api)
        await rig.run(conversation=conversation)
        conversation = rig.link.conversation
    assert len(server.requests[-1].tool_results) == 5


async def test_another_backends_conversation_is_refused(rig_for):
    with pytest.raises(CallFailure, match="another kind of backend"):
        await rig_for().run(conversation='{"session": "abc"}')


async def test_halves_of_emoji_break_nothing(rig, server):
    call = Call("read", {"path": "a\ud83d.txt"})
    # The server cuts text in the middle, which here is between the halves of a pair.
    server.respond = in_turn(Answer("a\ud83d\udea8b", [call]), "Line\u2028end \udea8")
    assert await rig.run("Half \ud83d\n", instructions="\udea8") == "Line\u2028end \ufffd"
    await rig.go_on("More \ud83d")
    assert server.requests[-1].assistant_texts == ["a🚨b", "Line\u2028end \ufffd"]


class WaitingLink(RecordingLink):
    """Tells when its task is held for the second time: the first is while the backend loads."""

    def __init__(self):
        super().__init__()
        self.holds, self.waiting = 0, asyncio.Event()

    def busy(self):
        self.holds += 1
        if self.holds == 2:
            self.waiting.set()
        return super().busy()


async def start_siblings(rig, server, instructions):
    links = [WaitingLink() for _ in range(3)]
    running = [
        asyncio.create_task(rig.run(f"Task {n}", link, instructions=instructions))
        for n, link in enumerate(links)
    ]
    await server.until(1)
    return links, running


async def test_siblings_wait_for_the_first_chunk_of_the_one_that_warms_the_cache(rig_for, server):
    start, end = threading.Event(), threading.Event()
    server.respond = lambda request: Answer("Red.", hold=start, hold_midway=end)
    links, running = await start_siblings(rig_for(), server, LONG_INSTRUCTIONS)
    await links[-1].waiting.wait()
    assert [(link.turns, link.busy_depth) for link in links] == [(1, 0), (0, 1), (0, 1)]
    start.set()
    await server.until(3)
    end.set()
    assert await asyncio.gather(*running) == ["Red."] * 3


@pytest.mark.parametrize("ending", ["short prefix", "slow first", "cancelled first"])
async def test_siblings_are_not_kept_waiting(rig_for, server, monkeypatch, ending):
    monkeypatch.setattr(warmup, "MAX_WAIT_SECONDS", 0.05 if ending == "slow first" else 600)
    start = threading.Event()
    server.respond = lambda request: Answer("Red.", hold=start)
    _, running = await start_siblings(
        rig_for(), server, "" if ending == "short prefix" else LONG_INSTRUCTIONS
    )
    if ending == "cancelled first":
        running.pop(0).cancel()
    await server.until(3)
    start.set()
    assert set(await asyncio.gather(*running)) == {"Red."}


async def test_prompts_that_start_alike_share_a_cache_entry(rig_for, server):
    rig, start = rig_for(), "Follow the house style.\n" * 500
    # Two of them have one more line in common, and one differs only after its last line break.
    endings = ["In src:\nRead a.", "In src:\nRead b.", "In tests:\nRead c.", "Read d.\n"]
    held = threading.Event()
    server.respond = lambda request: Answer("Red.", hold=held)
    links = [WaitingLink() for _ in endings]
    running = asyncio.gather(*map(rig.run, [start + ending for ending in endings], links))
    await links[-1].waiting.wait()
    assert [link.turns for link in links] == [1, 0, 0, 0]
    held.set()
    await running
    prompts = [request.body["messages"][0]["content"] for request in server.requests]
    assert all(first["text"] == start and "cache_control" in first for first, _ in prompts)
    assert {rest["text"] for _, rest in prompts} == set(endings)


@pytest.mark.parametrize(
    ("api", "start"),
    [("anthropic", "Short.\n"), ("anthropic", "\n" * 9000), ("ollama", "Long.\n" * 2000)],
    ids=["short", "blank", "no markers"],
)
async def test_a_prompt_stays_whole_where_a_marker_would_not_help(rig_for, server, api, start):
    rig = rig_for(api)
    await asyncio.gather(rig.run(f"{start}a"), rig.run(f"{start}b"))
    assert {request.last_prompt for request in server.requests} == {f"{start}a", f"{start}b"}
