import json
import os
from dataclasses import asdict

import pytest

from mcp_workflows.agents.tools.files import fingerprint
from mcp_workflows.agents.tools.tool import Tool
from mcp_workflows.agents.tools.toolbox import still_holds
from mcp_workflows.domain.access import Grants, Mounts, Overlay
from mcp_workflows.domain.backend import Observation
from mcp_workflows.domain.schemas import check_schema
from tests.agents.tools.agent import Agent
from tests.support.repository import make_repository, write_files

pytestmark = pytest.mark.anyio
confined = pytest.mark.needs("confinement")


@confined
@pytest.mark.parametrize(
    ("given", "tools"),
    [
        ({}, "read list search shell"),
        ({"access": "write", "web": True}, "read list search edit write shell fetch"),
        ({"access": "full", "kinds": {"read", "search"}}, "read list search git"),
        ({"kinds": {"edit", "web"}}, ""),
        ({"kinds": frozenset()}, ""),
    ],
)
def test_access_sets_the_tools_and_a_type_only_narrows_them(new_agent, given, tools):
    assert new_agent(**given).tools == tools.split()


def test_specs_are_valid_small_and_the_same_in_any_folder(new_agent, project):
    here, there = (new_agent("write", web=True, directory=folder) for folder in (project, project / "sub"))
    for spec in here.toolbox.specs:
        check_schema(spec.parameters)
    sent = [json.dumps(list(map(asdict, agent.toolbox.specs))) for agent in (here, there)]
    assert sent[0] == sent[1] and len(sent[0]) < 3500


def test_only_calls_that_cannot_write_may_run_side_by_side(new_agent):
    def read_only(agent):
        return list(filter(agent.toolbox.is_read_only, agent.tools))

    assert read_only(new_agent("full", web=True)) == ["read", "list", "search", "fetch"]
    assert read_only(new_agent()) == new_agent().tools


async def test_a_tool_that_was_not_granted_is_reported_with_its_setting(reader, project):
    assert (await reader("write", path="f", content="x")).startswith("Error: You have no tool 'write'")
    await reader("fetch", url="")
    assert "Your tools: read, list, search" in await reader("Grep")
    assert ["write" in reader.denials[0].setting, "web" in reader.denials[1].setting] == [True, True]
    assert len(reader.denials) == 2 and not (project / "f").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "path is missing. Call read(path, offset?, limit?, column?)."),
        ({"file_path": "f"}, "no argument 'file_path'"),
        ({"path": "f", "offset": "soon"}, "Bad argument offset"),
        ({"path": "f", "limit": -1}, "negative"),
        ({"path": "a\0b"}, "Error: "),
        ({"path": "\ud800"}, "Error: "),
        ({"path": "x" * 5000}, "Error: "),
        ("f", "must be a JSON object"),
    ],
)
async def test_bad_arguments_come_back_as_text(reader, arguments, problem):
    answer = (await reader.toolbox.answer("read", arguments)).text
    assert answer.encode().startswith(b"Error: ") and problem in answer


async def test_arguments_are_taken_as_models_write_them(reader, project):
    (project / "f").write_text("a\nb\n")
    assert await reader("read", path=str(project / "f"), offset="2", limit=None, column=0.0) == "2\tb"
    assert reader.times_busy == 1


@pytest.mark.needs("posix")
async def test_a_call_past_its_deadline_is_stopped(new_agent, project):
    (project / "f").write_text("x" * 9000)
    os.truncate(project / "f", 2**38)
    assert "took too long" in await new_agent(command_timeout=0.05)("read", path="f", offset=2)


async def test_after_editing_3_of_100_files_only_their_audits_fail(new_agent, project):
    write_files(project, {f"{n}.py": f"value = {n}\n" for n in range(100)})
    agents = [new_agent() for _ in range(100)]
    for n, agent in enumerate(agents):
        await agent("list")
        await agent("read", path=f"{n}.py")
        await agent("search", pattern="value", path=f"{n}.py")
    write_files(project, {f"{n}.py": f"value = {-n if n in (7, 50, 99) else n}\n" for n in range(100)})
    stale = []
    for n, agent in enumerate(agents):
        stored = json.loads(json.dumps(list(map(asdict, agent.observations))))
        if not await still_holds(agent.scope, [Observation(**each) for each in stored]):
            stale.append(n)
    assert stale == [7, 50, 99]


@pytest.mark.parametrize(
    ("tool", "arguments"), [("list", {}), ("search", {"pattern": "hit"}), ("read", {"path": "new"})]
)
async def test_having_seen_nothing_stops_holding_when_something_appears(reader, project, tool, arguments):
    await reader(tool, **arguments)
    assert await still_holds(reader.scope, reader.observations)
    (project / "new").write_text("hit")
    assert not await still_holds(reader.scope, reader.observations)


@confined
async def test_a_command_holds_until_its_output_changes(reader, project):
    make_repository(project, {"f": "a\n"})
    await reader("shell", command='git diff > "$TMPDIR/diff"; wc -l "$TMPDIR/diff"')
    assert await still_holds(reader.scope, reader.observations)
    (project / "f").write_text("b\n")
    assert not await still_holds(reader.scope, reader.observations)


async def test_checking_never_repeats_a_change(writer, reader, project):
    await writer("write", path="f", content="x")
    (project / "f").unlink()
    assert not await still_holds(writer.scope, writer.observations)
    assert not await still_holds(reader.scope, writer.observations)
    assert not (project / "f").exists()


async def test_an_effect_is_recorded_before_it_happens_and_a_refused_edit_has_none(writer, project):
    class Watched(Agent):
        async def before_tool(self, effect):
            self.effects.append((effect, (project / "f").exists()))

    agent = Watched(writer.scope)
    await agent("write", path="../f", content="x")
    await agent("write", path="f")
    await agent("write", path="f", content="x")
    await agent("edit", path="f", old_text="y", new_text="z")
    await agent("edit", path="f", old_text="x", new_text="z")
    assert agent.effects == [("read", False)] * 2 + [("edit", False), ("read", True), ("edit", True)]


async def test_an_extra_tool_can_report_a_wider_effect_and_one_that_writes_is_never_repeated(reader):
    calls = []

    async def run(context):
        calls.append("ran")
        await context.had_effect("outside")
        return "sent"

    extra = [Tool("send", "Send it.", {}, run, effect="edit")]
    agent = Agent(reader.scope, frozenset(), extra=extra)
    assert (agent.tools, await agent("send"), agent.effects) == (["send"], "sent", ["edit", "outside"])
    assert not await still_holds(agent.scope, agent.observations, extra)
    assert calls == ["ran"]


async def test_text_added_to_a_read_holds_while_its_file_does(reader, project):
    write_files(project, {"sub/f": "a\n", "sub/RULES": "Be brief."})

    async def after_read(path):
        agent.toolbox.depends_on(rules := path.with_name("RULES"), fingerprint(rules))
        return path.with_name("RULES").read_text()

    agent = Agent(reader.scope, after_read=after_read)
    assert await agent("read", path="sub/f") == "1\ta\n\nBe brief."
    assert await still_holds(agent.scope, agent.observations)
    (project / "sub/RULES").write_text("Be long.")
    assert not await still_holds(agent.scope, agent.observations)


async def test_a_write_to_a_granted_path_is_an_effect_outside(new_agent, project):
    agent = new_agent("write", grants=Grants(write_paths=(project.parent / "out",)))
    assert await agent("write", path="../out/f", content="x") == "Created ../out/f."
    assert agent.effects == ["outside"]


async def test_a_search_in_a_worktree_reaches_the_packages_that_it_borrows(new_agent, project):
    main = project.parent / "main"
    write_files(main, {"node_modules/left/index.js": "hit"})
    (project / "node_modules").mkdir()
    overlay = Overlay(main / "node_modules", project / "node_modules", project.parent / "changes")
    agent = new_agent(mounts=Mounts(project, main, main / ".git", project.parent / "git", (overlay,)))
    assert await agent("search", pattern="hit", ignored=True) == "node_modules/left/index.js:1:hit"
