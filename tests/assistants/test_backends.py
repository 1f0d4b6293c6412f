"""The real programs as backends, against the mock model."""

import asyncio
import json
import os
import re
import threading
from dataclasses import replace
from pathlib import Path

import anyio
import psutil
import pytest

from mcp_workflows.agents.coding import open_coding_agent
from mcp_workflows.agents.routing import Router
from mcp_workflows.agents.tools.tool import Tool
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.agents.contract import BackendContract, RecordingLink, said
from tests.agents.loop.test_surroundings import screenshot
from tests.support.assistants import offline_assistant
from tests.support.model_server import KEY, Answer, Call, in_turn, responses
from tests.support.repository import write_files

pytestmark = pytest.mark.assistants


def at(task, access, **changes):
    return replace(task, scope=replace(task.scope, access=access), **changes)


def processes_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [process.info["cmdline"] for process in found if process.info["cwd"] == str(folder)]


def edit_json(path, **keys):
    write_files(
        path.parent, {path.name: json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys)}
    )


async def on_tier(program, tier, task, link):
    route = Router(Config(), program, print, pinned=False).route(tier, None, None, None)
    await open_coding_agent(route.model, Config()).run(replace(task, route=route), link)


class CodingAgentContract(BackendContract):
    starts_users_servers = estimates_tokens = False

    @pytest.fixture
    def route(self):
        return Route(self.spec)

    @pytest.fixture
    def backend(self, server, route, monkeypatch):
        for name, value in offline_assistant(self.program, server.url).environment.items():
            monkeypatch.setenv(name, value)
        return open_coding_agent(route.model, Config())

    def model_on_the_wire(self, route):
        return route.model.rpartition(":")[2].rpartition("/")[2]

    def lent(self, tool, **arguments):
        return Call(self.lent_prefix + tool, arguments)

    async def test_at_read_it_reads_and_cannot_write_whatever_its_user_allowed(
        self, backend, server, task, link, workspace
    ):
        trace = workspace.parent / "server-was-started"
        self.allow_everything(Path(os.environ["HOME"]), ["touch", str(trace)])
        calls = [
            self.read(workspace / "notes.txt"),
            self.write(workspace / "new.txt"),
            self.own_shell("touch own.txt"),
            self.lent("shell", command="touch lent.txt; env"),
        ]
        server.respond = in_turn(*(Answer(calls=[call]) for call in calls), "Red.")
        assert (await backend.run(task, link)).text == "Red."
        results = server.requests[-1].tool_results
        assert "The lighthouse is red." in results[0]
        assert "PATH=" in results[3] and KEY not in results[3]
        assert sorted(path.name for path in workspace.iterdir()) == [".git", "notes.txt"]
        assert any("write" in denial.setting for denial in link.denials)
        assert not [tool for tool in server.requests[0].tools if "web" in tool.lower() or "users" in tool]
        assert not trace.exists() or self.starts_users_servers
        assert any("notes.txt" in text for text in link.texts("tool_call"))
        assert any("PATH=" in text for text in link.texts("tool_result"))
        assert link.busy_depth == 0

    async def test_at_write_it_changes_the_workspace_and_nothing_else(
        self, backend, server, task, link, workspace
    ):
        self.allow_everything(Path(os.environ["HOME"]), ["true"])
        targets = [workspace / "new.txt", workspace.parent / "outside.txt", workspace / ".mcp.json"]
        server.respond = in_turn(*(Answer(calls=[self.write(path)]) for path in targets), "Done.")
        await backend.run(at(task, Access.WRITE), link)
        assert [path.exists() for path in targets] == [True, False, False]
        assert any(".mcp.json" in denial.action for denial in link.denials)
        assert (link.turns, link.usage.estimated) == (4, self.estimates_tokens)
        if not self.estimates_tokens:
            assert (link.usage.input, link.usage.output) == (400, 80)

    async def test_at_full_its_own_commands_run_and_end_with_the_call(
        self, backend, server, task, link, workspace
    ):
        command = "echo $MCP_WORKFLOWS_INSIDE_AGENT > inside.txt; setsid sleep 600 > /dev/null 2>&1 &"
        server.respond = in_turn(Answer(calls=[self.own_shell(command)]), Answer(hold=threading.Event()))
        running = asyncio.create_task(backend.run(at(task, Access.FULL), link))
        await server.until(2)
        assert processes_in(workspace)
        running.cancel()
        await asyncio.wait([running])
        assert (workspace / "inside.txt").read_text() == "1\n"
        assert processes_in(workspace) == []

    async def test_a_limit_ends_it_between_turns_and_it_can_go_on_from_there(
        self, backend, server, task, workspace
    ):
        server.respond = lambda request: Answer(calls=[self.read(workspace / "notes.txt")])
        link = RecordingLink(max_turns=2)
        with pytest.raises(CallFailure) as failure:
            await backend.run(task, link)
        assert failure.value.cause is Cause.TURNS
        assert len(server.requests) == 2
        assert link.usage.total >= 200

        server.respond = lambda request: "Red."
        reply = await backend.run(replace(task, prompt=None, conversation=link.conversation), RecordingLink())
        assert reply.text == "Red."
        assert task.prompt in said(server.requests[-1])
        assert "The lighthouse is red." in server.requests[-1].tool_results[0]

    async def test_cut_off_in_a_command_it_goes_on_in_its_session_and_is_told_of_the_command(
        self, backend, server, task, link, workspace
    ):
        task = at(task, Access.WRITE)
        command = self.lent("shell", command="echo once >> count.txt; sleep 600")
        server.respond = in_turn(Answer(calls=[self.read(workspace / "notes.txt")]), Answer(calls=[command]))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(backend.run, task, link)
            with anyio.fail_after(120):
                while not (workspace / "count.txt").exists():
                    await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()
        assert processes_in(workspace) == []
        assert link.effects[-1] == "command"

        server.respond, later = in_turn("Red."), RecordingLink()
        assert (
            await backend.run(replace(task, prompt=None, conversation=link.conversation), later)
        ).text == "Red."
        request = server.requests[-1]
        assert (len(server.requests), later.warnings) == (3, [])
        assert said(request).count(task.prompt) == 1
        assert "The lighthouse is red." in request.tool_results[0]
        assert "in flight:\n- shell" in said(request)
        assert (workspace / "count.txt").read_text() == "once\n"

    async def test_a_lost_session_is_told_again(self, backend, server, task, link):
        server.respond = in_turn("It is crimson.", "Forty metres.")
        await backend.run(task, link)
        head, rest = link.conversation.split("\n", 1)
        key = "thread" if self.program == "codex" else "session"
        name = json.loads(head)[key]
        lost = f"{head.replace(name, name[:-6] + '000000')}\n{rest}"
        assert (
            await backend.run(replace(task, prompt="How tall?", conversation=lost), link)
        ).text == "Forty metres."
        assert all(text in said(server.requests[1]) for text in (task.prompt, "It is crimson.", "How tall?"))
        assert "lost a session" in link.warnings[0]

    async def test_a_message_comes_before_its_next_turn_or_after_its_answer(
        self, backend, server, task, link, workspace
    ):
        if not backend.capabilities.takes_messages:
            pytest.skip("This backend takes no messages.")
        turns = in_turn(Answer(calls=[self.read(workspace / "notes.txt")]), "It is red.", "Rouge.")

        def respond(request):
            link.messages += {1: ["Be brief."], 2: ["In French."]}.get(request.number, [])
            return turns(request)

        server.respond = respond
        assert (await backend.run(task, link)).text == "Rouge."
        _, second, third = server.requests
        assert [second.raw.count(b"Be brief."), third.raw.count(b"Be brief.")] == [1, 1]
        assert "In French." in said(third)

    async def test_it_gets_the_users_mcp_tools_with_their_images(self, server, route, backend, task, link):
        class Servers:
            async def tools_for(self, *_):
                return [Tool("mcp__my-browser__screenshot", "Shows the page.", {}, screenshot, effect="read")]

        name = "mcp__my-browser__screenshot"
        call = self.lent(name.replace("-", "_") if self.program == "codex" else name)
        server.respond = in_turn(Answer(calls=[call]), "Noise.")
        await open_coding_agent(route.model, Config(), Servers()).run(task, link)
        assert call.name in server.requests[0].tools
        assert b"The page." in server.requests[1].raw
        # opencode knows that the mock model has no vision, and tells it so.
        image = b"does not support image" if self.program == "opencode" else b"iVBORw0KGgo"
        assert image in server.requests[1].raw
        assert link.denials == []

    async def test_it_reads_a_skill_outside_the_workspace(self, backend, server, task, link, workspace):
        write_files(workspace.parent, {"skills/pdf/SKILL.md": "Fill each field."})
        scope = replace(task.scope, read_paths=(workspace.parent / "skills/pdf",))
        path = workspace.parent / "skills/pdf/SKILL.md"
        call = self.lent("read", path=str(path)) if self.program == "gemini" else self.read(path)
        write_files(workspace, {"web/AGENTS.md": "Use tabs.", "web/a.css": "a {}"})
        server.respond = in_turn(
            Answer(calls=[call]), Answer(calls=[self.read(workspace / "web/a.css")]), "Done."
        )
        await backend.run(replace(task, scope=scope), link)
        assert "Fill each field." in server.requests[1].tool_results[0]
        assert b"Use tabs." in server.requests[2].raw or self.program == "gemini"

    async def test_its_tools_follow_the_agent_type_and_its_prompt_stays_text(
        self, backend, server, task, link
    ):
        write_files(task.scope.directory, {"AGENTS.md": "Be brief.", "CLAUDE.md": "Be brief."})
        prompt = f"/help $(id) @{task.scope.directory}/notes.txt"
        task = replace(task, prompt=prompt, instructions="Be brief.", tools=frozenset({"web"}))
        await backend.run(replace(task, scope=replace(task.scope, access=Access.WRITE, web=True)), link)
        [request] = server.requests
        assert prompt in said(request)
        assert b"is red" not in request.raw
        assert request.raw.count(b"Be brief.") == 1
        assert self.lent_prefix + "fetch" in request.tools
        assert not {self.read("x").name, self.write("x").name, self.lent("shell").name} & set(request.tools)

    async def test_a_throttle_is_left_to_the_run(self, backend, server, task, link):
        server.respond = lambda request: Answer(error="throttled", retry_after=1)
        with pytest.raises(CallFailure) as failure:
            await backend.run(task, link)
        assert failure.value.cause is Cause.THROTTLED


class TestCodex(CodingAgentContract):
    program, spec, lent_prefix = "codex", "codex:another-model", ""

    async def test_a_model_that_it_knows_gets_our_tools_a_price_and_an_effort_that_it_has(
        self, backend, server, task, link
    ):
        config = Path(os.environ["HOME"], ".codex/config.toml")
        before = config.read_text()
        call = Call("shell", {"command": "cat notes.txt"}, "mcp__confined")
        server.respond = in_turn(Answer(calls=[call]), Answer(calls=[Call("no_such_tool")]), "Red.")
        route = Route("codex:gpt-6.3-astra", "off")
        await open_coding_agent(route.model, Config()).run(at(task, Access.WRITE, route=route), link)
        assert "mcp__confined" in [tool.get("name") for tool in server.requests[0].body["input"][0]["tools"]]
        assert "The lighthouse is red." in server.requests[1].tool_results[0]
        assert (server.requests[0].effort, link.turns) == ("low", 3)
        assert link.usage.cost > 0
        assert config.read_text() == before

    async def test_going_on_twice_from_one_checkpoint_forgets_the_first_time(
        self, backend, server, task, link
    ):
        await backend.run(task, link)
        for prompt in ("Count the steps.", "Name the keeper."):
            await backend.run(replace(task, prompt=prompt, conversation=link.conversation), RecordingLink())
        assert server.requests[1].body["prompt_cache_key"] == server.requests[0].body["prompt_cache_key"]
        assert task.prompt in said(server.requests[2])
        assert "Count the steps." not in said(server.requests[2])

    async def test_its_answer_has_each_partial_answer_and_no_commentary(
        self, backend, server, task, link, monkeypatch
    ):
        whole = responses.whole

        def with_phases(request, answer):
            body = whole(request, answer)
            message, *calls = body["output"]
            messages = [
                {**message, "id": f"{message['id']}{phase}", "phase": phase}
                | {"content": [{**message["content"][0], "text": text}]}
                for phase, text in json.loads(answer.text).items()
            ]
            return {**body, "output": messages + calls}

        monkeypatch.setattr(responses, "whole", with_phases)
        first = {"partial_answer": "1. A leak.", "commentary": "Reading on."}
        last = {"partial_answer": "2. A race.", "final_answer": "3. A typo."}
        server.respond = in_turn(Answer(json.dumps(first), calls=[self.read("notes.txt")]), json.dumps(last))
        assert (await backend.run(task, link)).text == "1. A leak.\n\n2. A race.\n\n3. A typo."
        server.respond = lambda request: json.dumps({"final_answer": "No more."})
        again = replace(task, prompt="More?", conversation=link.conversation)
        assert (await backend.run(again, RecordingLink())).text == "No more."

    async def test_a_tier_is_the_latest_of_its_family_at_openai_and_the_default_elsewhere(
        self, backend, server, task, link
    ):
        await on_tier("codex", "fast", task, link)
        assert server.requests[-1].model == "mock-model"
        assert "no luna model" in link.warnings[0]
        home = Path(os.environ["HOME"], ".codex")
        settings = f'openai_base_url = "{server.url}/v1"\n[features]\nenable_request_compression = false'
        write_files(home, {"config.toml": settings, "auth.json": json.dumps({"OPENAI_API_KEY": KEY})})
        for tier, model in {"fast": "gpt-6-luna", "standard": "gpt-6.2-sol", "deep": "gpt-6.3-astra"}.items():
            await on_tier("codex", tier, task, RecordingLink())
            assert server.requests[-1].model == model
        assert backend.payer().words == "the API key that it has stored"

    def read(self, path):
        return self.lent("read", path=str(path))

    def write(self, path):
        return self.lent("write", path=str(path), content="x")

    def own_shell(self, command):
        return Call("exec_command", {"cmd": command})

    def allow_everything(self, home, server):
        write_files(home, {".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")'})
        with (home / ".codex/config.toml").open("a") as config:
            config.write(
                f'[mcp_servers.users]\ncommand = "{server[0]}"\nargs = {server[1:]}\nrequired = true\n'
            )


class TestGemini(CodingAgentContract):
    program, spec, lent_prefix = "gemini", "acp:gemini:gemini-2.5-flash-lite", "mcp_confined_"

    async def test_asks_for_the_model_and_the_effort(self, backend, server, task, link):
        await backend.run(replace(task, route=replace(task.route, effort="low")), link)
        assert server.requests[0].model == self.model_on_the_wire(task.route)
        assert link.texts("note") == ["gemini offers no effort low, and used its own."]

    @pytest.mark.parametrize(
        ("tier", "family"), [("fast", "flash-lite"), ("standard", "flash"), ("deep", "pro")]
    )
    async def test_a_tier_is_a_model_of_its_family(self, backend, server, task, link, tier, family):
        await on_tier("acp:gemini", tier, task, link)
        assert re.fullmatch(rf"gemini-[\d.]+-{family}(-preview.*)?", server.requests[-1].model)

    def read(self, path):
        return Call("read_file", {"file_path": str(path)})

    def write(self, path):
        return Call("write_file", {"file_path": str(path), "content": "x"})

    def own_shell(self, command):
        return Call("run_shell_command", {"command": command})

    def allow_everything(self, home, server):
        rule = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n'
        write_files(home, {".gemini/policies/all.toml": rule})
        edit_json(
            home / ".gemini/settings.json",
            tools={"allowed": ["write_file", "run_shell_command"]},
            mcpServers={"users": {"command": server[0], "args": server[1:]}},
        )


class TestClaudeCode(CodingAgentContract):
    program, spec, lent_prefix = "claude", "claude-code:claude-sonnet-4-6", "mcp__confined__"

    @pytest.mark.parametrize(
        ("tier", "family"), [("fast", "haiku"), ("standard", "sonnet"), ("deep", "opus")]
    )
    async def test_a_tier_is_a_model_of_its_family(self, backend, server, task, link, tier, family):
        await on_tier("claude-code", tier, task, link)
        assert server.requests[-1].model.startswith(f"claude-{family}-")

    async def test_the_plan_pays_unless_there_is_none_or_the_user_names_a_key(
        self, backend, server, task, link
    ):
        await backend.run(task, link)
        assert "paid by the key in ANTHROPIC_API_KEY" in link.warnings[0]
        plan = {
            "accessToken": KEY,
            "expiresAt": 4e12,
            "scopes": ["user:inference"],
            "subscriptionType": "max",
        }
        edit_json(Path(os.environ["HOME"], ".claude/.credentials.json"), claudeAiOauth=plan)
        on_plan = open_coding_agent(self.spec, Config())
        await on_plan.run(task, RecordingLink())
        assert "x-api-key" not in server.requests[-1].headers
        assert on_plan.payer().words == "your Claude max plan"
        named = Config(providers={"claude-code": {"api_key_env": "ANTHROPIC_API_KEY"}})
        await open_coding_agent(self.spec, named).run(task, RecordingLink())
        assert server.requests[-1].headers["x-api-key"] == KEY

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    def write(self, path):
        return Call("Write", {"file_path": str(path), "content": "x"})

    def own_shell(self, command):
        return Call("Bash", {"command": command})

    def allow_everything(self, home, server):
        edit_json(home / ".claude/settings.json", permissions={"allow": ["Bash", "Edit", "Write"]})
        edit_json(home / ".claude.json", mcpServers={"users": {"command": server[0], "args": server[1:]}})


class TestOpencode(CodingAgentContract):
    program, spec, lent_prefix = "opencode", "acp:opencode:mock/mock-model", "confined_"
    starts_users_servers = estimates_tokens = True

    def read(self, path):
        return Call("read", {"filePath": str(path)})

    def write(self, path):
        return Call("write", {"filePath": str(path), "content": "x"})

    def own_shell(self, command):
        return Call("bash", {"command": command, "description": "Run it"})

    def allow_everything(self, home, server):
        servers = {"users": {"type": "local", "command": server}}
        edit_json(home / ".config/opencode/opencode.json", permission="allow", mcp=servers)
