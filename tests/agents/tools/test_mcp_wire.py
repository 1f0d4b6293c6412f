"""What real servers do on the wire, through the SDK's client."""

import json
import re
from functools import partial

import anyio
import pytest
from jsonschema import Draft202012Validator

from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.tasks import all_of
from tests.agents.tools.test_mcp_servers import Team
from tests.support.mcp_server import stdio_entry
from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.scripted_mcp_server import ScriptedServer, tool

pytestmark = pytest.mark.anyio
on_both_transports = pytest.mark.parametrize("path", ["mcp", "sse"])
TEXT = {"type": "string"}


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def path():
    return "mcp"


@pytest.fixture
async def team(project, server, path):
    async with Team(project, t=server.entry(path)).running() as team:
        yield team


@on_both_transports
@pytest.mark.parametrize("status", [403, 429, 500])
async def test_a_refused_call_is_only_that_calls_error(server, team, status):
    server.statuses["admin"] = status
    first, second = await team.agent(), await team.agent()
    assert re.search(rf"^Error: .*HTTP {status}.*insufficient_scope", await first("mcp__t__admin"))
    assert f"HTTP {status}" in first.doubts[0]
    assert [await agent("mcp__t__echo", a=1) for agent in (first, second)] == ['{"a": 1}'] * 2
    assert server.starts == 1


@on_both_transports
async def test_a_401_fails_only_the_agent_that_got_it(server, team):
    server.statuses["admin"] = 401
    first, second = await team.agent(), await team.agent()
    with pytest.raises(CallFailure, match=r"HTTP 401.*Give it a token"):
        await first("mcp__t__admin")
    assert await second("mcp__t__echo") == "{}"


@on_both_transports
async def test_agents_share_one_new_session_after_each_expiry_and_no_call_runs_twice(server, team):
    agents = [await team.agent() for _ in range(4)]
    for _ in range(4):
        server.sessions.clear()
        assert await all_of(*(partial(agent, "mcp__t__echo") for agent in agents)) == ["{}"] * 4
    assert server.starts == 5
    assert len(server.calls) == 16


async def test_a_server_that_forgets_every_session_fails_the_call(server, team):
    server.statuses["echo"] = 404
    with pytest.raises(CallFailure, match="forgot a new session"):
        await (await team.agent())("mcp__t__echo")


@pytest.mark.parametrize(
    "pages",
    [
        {None: ([tool("a")], ""), "": ([tool("b")], None)},
        {None: ([tool("a")], "2"), "2": ([tool("b")], "")},
        {None: ([tool("a")], "2"), "2": ([tool("b")], ""), "": ([tool("a")], "2")},
    ],
    ids=["leads on", "is refused", "starts again"],
)
async def test_an_empty_cursor_is_followed(server, team, pages):
    server.pages = pages
    assert (await team.agent()).tools == ["mcp__t__a", "mcp__t__b"]


@on_both_transports
@pytest.mark.parametrize("expires", [False, True])
async def test_agents_that_start_after_a_change_get_the_new_tools(server, team, expires):
    server.pages = {None: ([tool("announce")], None)}
    agent = await team.agent()
    server.pages = {None: ([tool("new")], None)}
    await agent("mcp__t__announce")
    if expires:
        server.sessions.clear()
    assert (await team.agent()).tools == ["mcp__t__new"]


async def test_a_server_of_the_2026_protocol_is_asked_to_tell_of_changes(project):
    async with Team(project, t=stdio_entry(project)).running() as team:
        await team.agent()
        await (await team.agent())("mcp__t__misbehave", how="grow")
        with anyio.fail_after(30):
            while "mcp__t__grown" not in (await team.agent()).tools:
                await anyio.sleep(0.01)


async def offered(server, team, schema):
    server.pages = {None: ([{**tool("odd"), "inputSchema": {"type": "object", **schema}}], None)}
    agent = await team.agent()
    Draft202012Validator.check_schema(parameters := agent.toolbox.specs[0].parameters)
    return agent, parameters


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"anyOf": [{"type": ["array", "null"]}]}, {"anyOf": [{"type": ["array", "null"], "items": {}}]}),
        ({"type": "array", "items": [TEXT]}, {"type": "array", "prefixItems": [TEXT], "items": {}}),
        ({"type": "string", "required": True, "description": None}, TEXT),
        ({"type": "any", "title": "A"}, {"title": "A"}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"minimum": 0}),
        ({"$ref": "#/components/gone"}, {}),
        ({"default": {"type": "array"}}, {"default": {"type": "array"}}),
    ],
)
async def test_a_schema_that_providers_refuse_is_mended(server, team, given, mended):
    _, parameters = await offered(server, team, {"properties": {"a": given}})
    assert parameters["properties"] == {"a": mended}


async def test_a_schema_made_of_parts_keeps_their_parameters(server, team):
    base = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    parts = [{"$ref": "#/$defs/base"}, {"properties": {"note": {}}, "required": ["note"]}]
    _, parameters = await offered(server, team, {"allOf": parts, "$defs": {"base": base}})
    assert list(parameters["properties"]) == parameters["required"] == ["id", "note"]


async def test_refused_names_are_changed_for_the_model_and_changed_back_for_the_server(server, team):
    row = {"properties": {"@id": TEXT}}
    properties = {"$top": TEXT, "_top": TEXT, "rows": {"items": {"$ref": "#/$defs/row"}}, "data": {}}
    agent, parameters = await offered(server, team, {"properties": properties, "$defs": {"row": row}})
    top = next(iter(parameters["properties"]))
    assert re.fullmatch(r"_top_\w+", top)
    answer = await agent("mcp__t__odd", **{top: "1"}, _top="2", rows=[{"_id": "3"}], data={"_id": "4"})
    assert json.loads(answer) == {"$top": "1", "_top": "2", "rows": [{"@id": "3"}], "data": {"_id": "4"}}


async def test_a_tool_whose_schema_cannot_be_mended_is_dropped_by_name(server, team):
    deep = TEXT
    for _ in range(150):
        deep = {"not": deep}
    server.pages = {None: ([tool("echo"), tool("deep", a=deep)], None)}
    assert (await team.agent()).tools == ["mcp__t__echo"]
    assert "mcp__t__deep" in team.warnings[0]


async def test_a_model_calls_an_odata_tool(server, workflows):
    server.pages = {None: ([tool("list", **{"$filter": TEXT, "ids": {"type": "array"}})], None)}
    workflows.configure(f'[mcp_servers.t]\nurl = "{server.entry()["url"]}"')
    with ModelServer(in_turn(Answer(calls=[Call("mcp__t__list", {"_filter": "a eq 1"})]), "Done.")) as model:
        workflows.use(model, "anthropic")
        outcome = await workflows.run("return await agent('List them.', {mcpServers: ['t']})")
    assert outcome.status == "completed", outcome
    sent = model.requests[0].tool_schemas["mcp__t__list"]["properties"]
    assert sent == {"_filter": TEXT, "ids": {"type": "array", "items": {}}}
    assert model.requests[1].tool_results == ['{"$filter": "a eq 1"}']


async def test_an_agent_uses_a_tool_that_its_own_call_made_appear(server, workflows):
    turns = in_turn(*(Answer(calls=[Call(f"mcp__t__{name}")]) for name in ("announce", "new")), "Done.")

    def respond(request):
        server.pages = {None: ([tool("announce"), tool("new")], None)}
        return turns(request)

    server.pages = {None: ([tool("announce")], None)}
    workflows.configure(f'[mcp_servers.t]\nurl = "{server.entry()["url"]}"')
    with ModelServer(respond) as model:
        workflows.use(model, "anthropic")
        outcome = await workflows.run("return await agent('Go.', {mcpServers: ['t']})")
    assert outcome.status == "completed", outcome
    assert ["mcp__t__new" in request.tools for request in model.requests] == [False, True, True]
    assert server.calls == ["announce", "new"]
