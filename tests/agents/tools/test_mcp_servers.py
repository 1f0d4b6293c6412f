import io
import json
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import mcp_types as types
import PIL.Image
import psutil
import pytest

from mcp_workflows.agents.tools import mcp_client
from mcp_workflows.agents.tools.mcp_answers import as_answer
from mcp_workflows.agents.tools.mcp_servers import McpServers
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import all_of
from tests.agents.tools.agent import Agent
from tests.support.mcp_server import TOKEN, noted, over_http, stdio_entry

pytestmark = pytest.mark.anyio


class Team:
    """A run's servers, and agents that use them."""

    def __init__(self, project, **entries):
        self.project = project
        self.warnings = []
        entries = {name: McpServer(**entry) for name, entry in entries.items()}
        self.servers = McpServers(entries, project, self.warnings.append)

    @asynccontextmanager
    async def running(self):
        async with self.servers:
            yield self

    async def agent(self, access="read", kind=None, names=("t",), **scope):
        scope = Scope(self.project, (self.project,), Access(access), **scope)
        choice = self.servers.choose(names, "", kind)
        extra = await self.servers.tools_for(choice, scope.access, Agent(scope))
        return Agent(scope, frozenset(), extra=extra)

    async def failure(self, **given):
        with pytest.raises(CallFailure) as failure:
            await self.agent(**given)
        assert failure.value.cause is Cause.MCP
        return failure.value.message


def has_ended(pid):
    return not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE


def only(*rules, kinds=frozenset()):
    return AgentType("triager", tools=kinds, mcp_tools=rules)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracker")
    with over_http(folder) as (entry, _):
        yield entry, folder


@pytest.fixture
async def team(project, shared):
    (shared[1] / "tickets").unlink(missing_ok=True)
    async with Team(project, t={**shared[0], "read_tools": ["count.tickets"]}).running() as team:
        yield team


async def test_one_process_serves_the_run_gets_only_its_variables_and_ends_with_it(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy")
    monkeypatch.setenv("MINE", "abc")
    entry = stdio_entry(project, env={"GIVEN": "${MINE}-${NOT_SET:-default}"})
    async with Team(project, t=entry, unused={"command": "no-such-program"}).running() as team:
        assert not noted(project, "starts")
        agents = await all_of(*[team.agent] * 8)
        assert {await agent("mcp__t__get_ticket", number=1) for agent in agents} == {"The lamp is out"}
        assert await agents[0]("mcp__t__variable", name="GIVEN") == "abc-default"
        assert await agents[0]("mcp__t__variable", name="OPENAI_API_KEY") == "unset"
        child = await agents[0]("mcp__t__misbehave", how="start a daemon")
        [server] = noted(project, "starts")
        assert not has_ended(server) and not has_ended(child)
    assert has_ended(server) and has_ended(child)


async def test_a_server_that_dies_fails_the_call_by_name_and_is_started_again(project):
    async with Team(project, t=stdio_entry(project)).running() as team:
        agent = await team.agent()
        for arguments in ({"how": "die"}, {"how": "flood"}):
            with pytest.raises(CallFailure, match=r"The MCP server t was lost: it exited.*out of memory"):
                await agent("mcp__t__misbehave", **arguments)
        assert await (await team.agent())("mcp__t__get_ticket", number=1) == "The lamp is out"
    assert len(noted(project, "starts")) == 2


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_server_at_a_url_works_until_it_goes_away(project, transport):
    with over_http(project, transport) as (entry, process):
        async with Team(project, t=entry).running() as team:
            agent = await team.agent()
            assert await agent("mcp__t__get_ticket", number=1) == "The lamp is out"
            with pytest.raises(CallFailure, match="The MCP server t was lost"):
                await agent("mcp__t__misbehave", how="die")
            process.wait()
            assert "The MCP server t could not be started" in await team.failure()


async def test_read_access_gets_only_what_is_marked_or_listed_as_reading(team):
    reader, writer = await team.agent(), await team.agent("write")
    assert set(writer.tools) - set(reader.tools) == {"mcp__t__file_ticket"}
    assert "You have no tool" in await reader("mcp__t__file_ticket", context="x")
    assert "file_ticket" in team.warnings[0] and "mcp_servers.t.read_tools" in team.warnings[0]
    assert await writer("mcp__t__file_ticket", context="The door sticks") == "Filed."
    assert await writer("mcp__t__count_tickets") == "2"
    assert writer.effects == ["outside", "read"]
    assert not writer.toolbox.is_read_only("mcp__t__file_ticket")
    assert sum("numbered from 1" in spec.description for spec in reader.toolbox.specs) == 1


async def test_a_resume_asks_reading_tools_again_and_never_a_writing_one(team, shared):
    reader, writer = await team.agent(), await team.agent("write")
    await reader("mcp__t__count_tickets")
    assert await team.servers.still_holds(reader.scope, reader.observations)
    await writer("mcp__t__file_ticket", context="The door sticks")
    assert not await team.servers.still_holds(reader.scope, reader.observations)
    assert not await team.servers.still_holds(reader.scope, writer.observations)
    assert noted(shared[1], "tickets") == ["The door sticks"]


async def test_errors_images_and_floods_come_back_as_answers(team, tmp_path):
    agent = await team.agent(scratch=tmp_path.resolve() / "scratch")
    refused = await agent.toolbox.answer("mcp__t__get_ticket", {"number": 9})
    assert refused.failed and refused.text.startswith("Error: ") and "no ticket 9" in refused.text
    shot = await agent.toolbox.answer("mcp__t__screenshot", {})
    assert shot.text == "The page:\n[Image 1: an image of 4000x1000 pixels, scaled to 1568x392.]"
    assert PIL.Image.open(io.BytesIO(shot.images[0].data)).getpixel((5, 5)) == (255, 0, 0)
    flood = await agent("mcp__t__misbehave", how="flood")
    [saved] = agent.scope.scratch.iterdir()
    assert len(flood) < 33_000 and str(saved) in flood and saved.read_text().count("row") == 20_000


@pytest.mark.parametrize(
    ("text", "value", "added"),
    [
        ("Found 2 tickets.", {"tickets": ["lamp", "door"]}, True),
        ("The lamp", {"result": "The lamp"}, False),
        ('{"note": "a\\nb", "open": true}', {"note": "a\nb", "open": True}, False),
    ],
)
def test_structured_content_is_shown_unless_the_text_holds_it(text, value, added):
    result = types.CallToolResult(content=[types.TextContent(text=text)], structured_content=value)
    assert as_answer(result, None).text == text + f"\n{json.dumps(value)}" * added


async def test_a_call_that_hangs_or_breaks_is_named_to_the_agent_and_the_user(team):
    hasty = await team.agent(command_timeout=0.1)
    answer = await hasty("mcp__t__misbehave", how="hang")
    assert "The MCP server t did not answer a call of misbehave" in answer and hasty.doubts[0] in answer
    agent = await team.agent()
    assert (await agent("mcp__t__misbehave", how="break")).endswith("failed a call of misbehave: Bad gateway")
    assert await agent("mcp__t__get_ticket", number=1) == "The lamp is out" and len(agent.doubts) == 1


async def test_a_types_lists_pick_the_tools_and_leaving_none_is_an_error(team):
    agent = await team.agent(kind=only("mcp__t__get_*", "mcp__t__gone"), names=())
    assert agent.tools == ["mcp__t__get_ticket"]
    assert team.warnings == ["An agent type lists mcp__t__gone, but its MCP server has no such tool."]
    agent = await team.agent(kind=replace(only("mcp__t"), mcp_denied=("mcp__t__misbehave",)), names=())
    assert "mcp__t__variable" in agent.tools and "mcp__t__misbehave" not in agent.tools
    await team.agent(kind=replace(only("mcp__t"), mcp_denied=("mcp__t__fileTicket",)), names=())
    assert any("lists mcp__t__fileTicket, but" in warning for warning in team.warnings)
    assert "read_tools" in await team.failure(kind=only("mcp__t__file_ticket"), names=())
    assert "no tools that the agent type allows" in await team.failure(kind=only("mcp__t__gone"), names=())


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"command": "no-such-program"}, "the program no-such-program was not found on PATH"),
        ({}, "it needs either a command or a url"),
        ({"command": sys.executable, "env": {"A": "${NOT_SET}"}}, "the variable NOT_SET, which is not set"),
        ({"url": "nonsense"}, "could not be started"),
        (
            {
                "command": sys.executable,
                "args": ["-c", "import os; exit('Bad key ' + os.environ['KEY'])"],
                "env": {"KEY": "very-secret"},
            },
            'Its last words were: "Bad key ***"',
        ),
    ],
)
async def test_a_server_that_cannot_start_says_why(project, entry, problem):
    async with Team(project, t=entry).running() as team:
        message = await team.failure()
    assert problem in message and "Check [mcp_servers.t]" in message


async def test_a_wrong_token_is_named_and_not_shown(project, shared):
    entry = {**shared[0], "headers": {"Authorization": f"Bearer not-{TOKEN}"}}
    async with Team(project, t=entry).running() as team:
        message = await team.failure()
    assert "HTTP 401" in message and TOKEN not in message


def silent_server(project):
    script = "import os, time; print(os.getpid(), file=open('starts', 'a'), flush=True); time.sleep(300)"
    return Team(project, t={"command": sys.executable, "args": ["-c", script]})


async def test_a_server_that_never_answers_is_ended_and_tried_only_three_times(project, monkeypatch):
    monkeypatch.setattr(mcp_client, "START_SECONDS", 0.2)
    starts, hold = [], mcp_client.McpConnection.hold
    monkeypatch.setattr(mcp_client.McpConnection, "hold", lambda self: starts.append(1) or hold(self))
    async with silent_server(project).running() as team:
        for _ in range(5):
            assert "did not answer within 0.2 s" in await team.failure()
    assert len(starts) == 3 and all(map(has_ended, noted(project, "starts")))


async def test_stopping_the_run_ends_a_server_that_is_starting(project):
    with anyio.CancelScope() as run:
        async with silent_server(project).running() as team, anyio.create_task_group() as calls:
            calls.start_soon(team.agent)
            while not noted(project, "starts"):
                await anyio.sleep(0.02)
            run.cancel()
    assert has_ended(noted(project, "starts")[0])


@pytest.fixture
def configured(project):
    entry = {"command": "never-started"}
    return Team(project, git=entry, github=entry, **{"my.docs": {**entry, "always": True}})


@pytest.mark.parametrize(
    ("names", "prompt", "kind", "servers"),
    [
        ((), "Say hello.", None, "my.docs"),
        (("git",), "", None, "git my.docs"),
        ((), "Use `mcp__github__get_issue`.", None, "github my.docs"),
        ((), "Use mcp__git, or the _mcp__github_ tools.", None, "git github my.docs"),
        ((), "", AgentType("a", mcp_servers=("git",)), "git my.docs"),
        ((), "", only("mcp__github__get_issue"), "github"),
        ((), "", only("mcp__*"), "git github my.docs"),
        (("git",), "", only(), "git"),
        ((), "", AgentType("a", mcp_denied=("mcp__my_docs",)), ""),
        ((), "", AgentType("a", mcp_denied=("mcp__my.docs",)), ""),
        ((), "", AgentType("a", mcp_added=("mcp__git",)), "git my.docs"),
        ((), "", AgentType("a", "Use mcp__git__log.", skills="Or mcp__github."), "git github my.docs"),
    ],
)
def test_an_option_a_type_a_mention_or_always_brings_a_server(configured, names, prompt, kind, servers):
    assert configured.servers.choose(names, prompt, kind).servers == tuple(servers.split())
    assert not configured.warnings


def test_a_continued_call_keeps_its_servers(configured):
    first = configured.servers.choose((), "Use mcp__git__log.")
    assert configured.servers.choose((), "Go on.", inherited=first) == first


def test_a_server_that_is_not_there_is_refused_or_warned_of(configured):
    with pytest.raises(Refusal, match=r"no MCP server githb in config.toml. Did you mean github"):
        configured.servers.choose(["githb"], "")
    with pytest.raises(Refusal, match=r"triager lists mcp__jira__search.*config import"):
        configured.servers.choose((), "", only("mcp__jira__search"))
    assert not configured.servers.choose((), "mcp__git__log", only("mcp__jira__x", kinds=frozenset({"read"})))
    configured.servers.choose((), "Ask mcp__slack__post.")
    assert [text[:32] for text in configured.warnings] == [
        "The agent type triager lists mcp",
        "A prompt mentions the MCP server",
        "A prompt mentions mcp__slack. Th",
    ]
