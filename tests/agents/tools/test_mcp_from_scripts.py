"""The user's MCP servers, from a script through the real server and a provider's SDK."""

import base64
import json
import sys
from contextlib import suppress

import anyio
import psutil
import pytest
import tomlkit
from PIL import Image

from tests.benchmarks.prefix_cache import blocks, tokens
from tests.support.client import COMMAND, Place, connect
from tests.support.mcp_server import noted, over_http, stdio_entry
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import write_files

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


def obey(request):
    """A prompt is a tool's name and its arguments, and the answer is what the tool said."""
    if request.after_tool:
        return Answer(request.tool_results[-1])
    name, _, arguments = request.last_prompt.rpartition("Call ")[2].partition(" ")
    return Answer(calls=[Call(name, json.loads(arguments))]) if arguments else Answer("Hello.")


@pytest.fixture(scope="module")
def listening():
    with ModelServer() as server:
        server.respond = obey
        yield server


@pytest.fixture
def model(listening):
    listening.requests.clear()
    return listening


@pytest.fixture(scope="module")
async def assistant(listening, tmp_path_factory):
    place = Place(tmp_path_factory.mktemp("team"), **listening.environment("anthropic"))
    with over_http(tmp_path_factory.mktemp("wiki")) as (wiki, _):
        servers = {"tracker": stdio_entry(place.user), "wiki": wiki, "gone": {"command": "no-such-program"}}
        place.configure(tomlkit.dumps({"mcp_servers": servers}))
        write_files(
            place.project,
            {
                ".mcp.json": json.dumps({"mcpServers": {"theirs": stdio_entry(place.project)}}),
                ".claude/agents/filer.md": "---\ntools: mcp__tracker__file_ticket\n---\nFile it.",
                ".claude/agents/stranger.md": "---\ntools: mcp__theirs__get_ticket\n---\nAsk.",
            },
        )
        async with connect(place, "auto") as assistant:
            yield assistant


async def test_agents_use_a_server_over_stdio_and_one_over_http(assistant, model):
    user = assistant.place.user
    (user / "starts").unlink(missing_ok=True)
    reply = await assistant.run(
        """return await parallel([
            () => agent('Call mcp__tracker__get_ticket {"number": 1}'),
            () => agent('Call mcp__wiki__get_ticket {"number": 1}'),
            () => agent('Call mcp__tracker__file_ticket {"context": "Door"}', {agentType: 'filer'}),
            () => agent('Greet.', {mcpServers: ['tracker', 'wiki']}),
            () => agent('Wave.'),
        ])""",
        access="write",
    )
    assert reply.result == ["The lamp is out", "The lamp is out", "Filed.", "Hello.", "Hello."]
    offered = {request.last_prompt.split()[-1]: request.tools for request in model.requests}
    assert {"mcp__tracker__get_ticket", "mcp__wiki__get_ticket", "read"} <= set(offered["Greet."])
    assert list(offered['"Door"}']) == ["mcp__tracker__file_ticket"]
    assert not any(name.startswith("mcp__") for name in offered["Wave."])
    [pid] = noted(user, "starts")
    assert noted(user, "tickets") == ["Door"]
    with suppress(psutil.NoSuchProcess):
        psutil.Process(int(pid)).wait(30)


async def test_verified_asks_the_server_again_and_pays_only_if_its_answer_changed(assistant, model):
    tickets = assistant.place.user / "tickets"
    tickets.write_text("Door\n", encoding="utf-8")
    first = await assistant.run("""return [await agent('Call mcp__tracker__get_ticket {"number": 2}')]""")
    same = await assistant.run(resume_from_run_id=first.id, reuse="verified")
    assert (first.result, same.result, len(model.requests)) == (["Door"], ["Door"], 2)
    tickets.write_text("Window\n", encoding="utf-8")
    assert (await assistant.run(resume_from_run_id=same.id, reuse="verified")).result == ["Window"]
    tickets.unlink()


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("agent('Greet.', {mcpServers: 'gone'})", "no-such-program was not found"),
        ("agent('Greet.', {mcpServers: 'theirs'})", "no MCP server theirs"),
        ("agent('Greet.', {agentType: 'stranger'})", "no MCP server theirs"),
        ("""agent('Call mcp__tracker__misbehave {"how": "die"}')""", "The MCP server tracker was lost"),
    ],
)
async def test_a_run_without_its_server_does_not_read_as_completed(assistant, call, problem):
    reply = await assistant.run(f"return await {call}")
    assert reply.status != "completed" and problem in reply
    assert not noted(assistant.place.project, "starts")


@pytest.mark.parametrize("call", ["mcp__wiki__screenshot {}", 'read {"path": "chart.png"}'])
async def test_an_image_reaches_the_model_scaled(assistant, model, tmp_path, call):
    Image.new("RGB", (4000, 1000), "red").save(assistant.place.project / "chart.png")
    await assistant.run(f"return await agent('Call {call}')")
    [result] = model.requests[-1].body["messages"][-1]["content"]
    [source] = [block["source"] for block in result["content"] if block["type"] == "image"]
    (tmp_path / "sent").write_bytes(base64.b64decode(source["data"]))
    with Image.open(tmp_path / "sent") as sent:
        assert (source["media_type"], sent.size) == ("image/png", (1568, 392))


@pytest.mark.parametrize("access", ["read", "write"])
async def test_an_agent_that_uses_none_of_this_has_under_900_fixed_tokens(assistant, model, access):
    await assistant.run("return await agent('Wave.')", access=access)
    assert tokens("".join(text for text, _ in blocks(model.requests[0].body))) < 900


async def test_a_server_does_not_outlive_a_kill(model, tmp_path):
    place = Place(tmp_path, **model.environment("anthropic"))
    script = "import os, time; print(os.getpid(), file=open('starts', 'a'), flush=True); time.sleep(300)"
    deaf = {"command": sys.executable, "args": ["-c", script]}
    place.configure(tomlkit.dumps({"mcp_servers": {"deaf": deaf}}))
    write_files(place.project, {"ask.js": "return await agent('Ask mcp__deaf.')"})
    async with await anyio.open_process(
        [COMMAND, "run", "ask.js"], cwd=place.project, env=place.environment
    ) as run:
        with anyio.fail_after(60):
            while not noted(place.project, "starts"):
                await anyio.sleep(0.05)
        server = psutil.Process(int(noted(place.project, "starts")[0]))
        run.kill()
    server.wait(30)
