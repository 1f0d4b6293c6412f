import asyncio
import json
import threading
from dataclasses import replace

import pytest

from mcp_workflows.agents.tools.toolbox import Toolbox, still_holds
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.agents.contract import RecordingLink
from tests.support.model_server import APIS, Answer, Call, in_turn

pytestmark = pytest.mark.anyio

READ_NOTES = Call("read", {"path": "notes.txt"})


@pytest.mark.parametrize("api", APIS)
async def test_a_files_contents_reach_the_model(rig, server):
    calls = [READ_NOTES, Call("read", {"path": "log.txt"})]
    server.respond = in_turn(Answer("Looking.", calls, thinking="Read first."), "Red, and Ada keeps it.")
    assert await rig.run() == "Red, and Ada keeps it."
    notes, log = server.requests[1].tool_results
    assert "The lighthouse is red." in notes
    assert "The keeper is Ada." in log
    roles = [entry.role for entry in rig.link.entries]
    assert roles == ["assistant", "tool_call", "tool_call", "tool_result", "tool_result", "assistant"]
    assert (rig.link.turns, len(rig.link.usages), len(rig.link.checkpoints)) == (2, 2, 5)
    assert server.connections == 1


async def test_what_the_agent_saw_can_be_checked_again(rig_for, server, workspace):
    rig = rig_for()
    server.respond = in_turn(Answer(calls=[READ_NOTES]), "Red.")
    await rig.run()
    assert await still_holds(rig.task.scope, rig.link.observations)
    (workspace / "notes.txt").write_text("It was painted blue.\n")
    assert not await still_holds(rig.task.scope, rig.link.observations)


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat"])
async def test_the_model_is_told_of_calls_that_cannot_run(rig, server):
    calls = [Call("read", '{"path": "notes'), Call("read", "[1]"), Call("teleport"), Call("final_result")]
    server.respond = in_turn(Answer(calls=calls), "Sorry.")
    assert await rig.run() == "Sorry."
    assert [result[:7] for result in server.requests[1].tool_results] == ["Error: "] * 4


async def test_reads_run_together_and_writes_in_order(rig_for, server, monkeypatch):
    steps, real_call = [], Toolbox.answer

    async def watched(toolbox, name, arguments):
        steps.append(f"start {name}")
        await asyncio.sleep(0)
        result = await real_call(toolbox, name, arguments)
        steps.append(f"end {name}")
        return result

    monkeypatch.setattr(Toolbox, "answer", watched)
    writes = [Call("write", {"path": "notes.txt", "content": colour}) for colour in ("green", "blue")]
    server.respond = in_turn(Answer(calls=[READ_NOTES, READ_NOTES, *writes, READ_NOTES]), "Done.")
    rig = rig_for()
    await rig.run(scope=replace(rig.task.scope, access=Access.WRITE))
    assert steps[:4] == ["start read", "start read", "end read", "end read"]
    assert steps[4:] == ["start write", "end write"] * 2 + ["start read", "end read"]
    assert "blue" in server.requests[1].tool_results[-1]


async def test_a_refused_turn_ends_an_agent_that_never_stops(rig_for, server):
    server.respond = lambda request: Answer(calls=[READ_NOTES])
    with pytest.raises(CallFailure) as failure:
        await rig_for().run(link=RecordingLink(max_turns=3))
    assert (failure.value.cause, len(server.requests)) == (Cause.TURNS, 3)


@pytest.mark.parametrize(
    ("api", "model", "search"),
    [
        ("anthropic", None, '"web_search'),
        ("openai", None, '"web_search'),
        ("google", None, "googleSearch"),
        ("openrouter", None, "openrouter:web_search"),
        ("google", "gemini-2.5-pro", None),
        ("openai-chat", None, None),
        ("ollama", None, None),
    ],
)
@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
async def test_web_adds_the_providers_search_where_it_has_one(rig_for, server, api, model, search):
    rig = rig_for(api, model)
    web = replace(rig.task.scope, web=True)
    await rig.run(scope=web)
    await rig.run(scope=web, tools=frozenset({"read"}))
    await rig.run()
    assert "fetch" in server.requests[0].tools
    searches = [provider_tools(request) for request in server.requests]
    assert searches[1:] == ["[]", "[]"]
    assert search in searches[0] if search else searches[0] == "[]"


def provider_tools(request):
    tools = request.body["tools"]
    return json.dumps(
        [tool for tool in tools if tool.get("type", "function") != "function" or "googleSearch" in tool]
    )


async def test_a_paused_turn_goes_on(rig_for, server):
    server.respond = in_turn(Answer("Searching.", stop="pause"), "It is red.")
    rig = rig_for("anthropic")
    assert await rig.run() == "It is red."
    assert server.requests[1].assistant_texts == ["Searching."]
    assert await rig.go_on("Sure?") == "It is red."


async def test_a_call_that_gemini_garbles_is_asked_for_again(rig_for, server):
    rig = rig_for("google")
    server.respond = in_turn(Answer(stop="malformed_call"), "Red.", Answer(stop="malformed_call"))
    assert await rig.run() == "Red."
    with pytest.raises(CallFailure, match="MALFORMED_FUNCTION_CALL"):
        await rig.run()
    assert rig.link.turns == 3


@pytest.mark.parametrize(
    ("status", "message"),
    [(400, "gemma3 does not support tools"), (500, "tools param requires --jinja flag")],
)
async def test_a_model_without_tool_calling_gets_its_tools_in_text(rig_for, server, status, message):
    def respond(request):
        if request.tools:
            return Answer(status=status, body={"error": {"message": message}})
        if "The lighthouse is red." in request.last_prompt:
            return "Red."
        return '<tool_call>{"name": "read", "arguments": {"path": "notes.txt"}}</tool_call>'

    server.respond = respond
    assert await rig_for("ollama", "gemma3").run() == "Red."
    assert [bool(request.tools) for request in server.requests] == [True, False, False]


async def test_256_agents_are_in_flight_at_once(rig_for, server):
    release = threading.Event()
    server.respond = lambda request: Answer(request.last_prompt, hold=release)
    rig, prompts = rig_for("openai-chat"), [f"Task {number}" for number in range(256)]
    answers = asyncio.gather(*(rig.run(prompt, tools=frozenset()) for prompt in prompts))
    await server.until(256)
    release.set()
    assert await answers == prompts
    assert server.peak_in_flight == 256
