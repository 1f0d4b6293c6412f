"""A client that offers nothing, on the mock model."""

import json
from pathlib import Path

import anyio
import pytest
from mcp.shared.exceptions import MCPError

from tests.support.client import MODES, Place, connect
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

MOCK = 'model = "mock"\n'
WAITS = "return await ask('Go on?')"
on_one_protocol = pytest.mark.parametrize("connected", ["legacy"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=MODES)
async def connected(request, tmp_path_factory):
    async with connect(Place(tmp_path_factory.mktemp("tools")), request.param) as assistant:
        yield assistant


@pytest.fixture
def assistant(connected):
    connected.place.configure(MOCK)
    return connected


async def test_the_tools_are_as_in_the_snapshot_and_fit_the_strictest_client(assistant):
    tools = (await assistant.client.list_tools()).tools
    shown = {
        tool.name: tool.model_dump(
            mode="json", by_alias=True, exclude_none=True, include={"input_schema", "annotations"}
        )
        for tool in tools
    }
    assert shown == json.loads(Path(__file__).with_name("tools.json").read_text())
    for tool in tools:
        assert len(tool.description.encode()) < 4096
        assert len(json.dumps(tool.input_schema)) < 4000
        assert set(tool.input_schema) <= {"type", "properties", "required"}
        kinds = {rules["type"] for rules in tool.input_schema["properties"].values()}
        assert kinds <= {"string", "integer", "number", "boolean"}
    assert "when the user asks for a workflow" in assistant.client.instructions[:250]


async def test_a_launch_gives_the_id_and_the_script_and_its_last_line_leads_to_the_result(assistant):
    launched = await assistant.start("return await agent('hi')")
    assert launched.status == "running"
    assert f"{assistant.place.folder_of(launched.id)}/script.js (javascript, value dialect)" in launched
    tool, arguments = launched.next_call
    assert (tool, arguments) == ("workflow_status", {"run_id": launched.id, "wait_seconds": 45})
    ended = await assistant.call(tool, **{**arguments, "run_id": launched.id[-6:]})
    assert ended.status == "completed"
    assert "placeholders" in ended
    assert "Result:\n[mock answer" in ended


@on_one_protocol
async def test_a_script_that_returns_nothing_is_told_so(assistant):
    assert "returned nothing" in await assistant.run("async function main() { return 1 }")
    assert "returned nothing" not in await assistant.run("return 'null'")


@pytest.mark.parametrize(
    ("given", "seen"),
    [('{"files":["é"]}', {"files": ["é"]}), ({"files": ["é"]}, {"files": ["é"]}), ("a b", "a b"), (0, 0)],
)
async def test_args_come_as_text_or_as_a_value(assistant, given, seen):
    assert (await assistant.run("return [args]", args=given)).result == [seen]


async def test_the_hidden_aliases_work_and_empty_parameters_are_unset(assistant):
    write_files(assistant.place.project, {"aliases.js": "await agent('x'); return [budget.total]"})
    first = await assistant.start(
        "return 'loses'",
        scriptPath="aliases.js",
        budgetTokens=900,
        background=False,
        title="t",
        description="d",
    )
    assert first.result == [900]
    again = await assistant.run(resumeFromRunId=first.id, name="", cwd="", access=None)
    assert again.result == [900]
    assert f"from {first.id}" in again


async def test_a_wait_reports_rising_progress_and_ends_at_max_wait_seconds(assistant):
    assistant.place.configure(MOCK + "max_wait_seconds = 1.3")
    run = await assistant.start("await agent('x'); " + WAITS)
    await assistant.until(run.id, "Go on?")
    seen = []

    async def progress(done, total, message):
        seen.append((done, total, message))

    with anyio.fail_after(30):
        reply = await assistant.status(run.id, wait_seconds=3600, progress=progress)
    assert reply.next_call == ("workflow_status", {"run_id": run.id, "wait_seconds": 1})
    values = [done for done, _, _ in seen]
    assert values and values == sorted(set(values))
    assert all(1 <= done < total == 2 and run.id in message for done, total, message in seen)
    await assistant.steer(run.id)


async def test_cancelling_a_wait_leaves_the_run_going(assistant):
    run = await assistant.start(WAITS)
    await assistant.until(run.id, "Go on?")
    with anyio.CancelScope() as waiting:

        async def cancel(*_):
            waiting.cancel()

        await assistant.status(run.id, wait_seconds=45, progress=cancel)
    assert waiting.cancelled_caught
    assert (await assistant.status(run.id)).status == "running"
    assert "Result:\nyes" in await assistant.finish(await assistant.steer(run.id, answer="yes"))


async def test_a_question_cuts_a_wait_short_and_is_answered_by_workflow_stop(assistant):
    run = await assistant.start(
        "return [await ask('Ship?', {choices: ['Yes', 'No'], default: 'No'})]", wait=True
    )
    assert "Question #1: Ship? Choices: Yes | No (default: No)" in run
    assert f'workflow_stop(run_id="{run.id}", action="continue", agent=1, answer="…")' in run
    assert "one of: Yes, No" in await assistant.refused("workflow_stop", run_id=run.id, answer="Maybe")
    answered = await assistant.steer(run.id, action="continue", answer="yes")
    assert (await assistant.finish(answered)).result == ["Yes"]


async def test_each_view_pages_without_losing_or_repeating_anything(assistant):
    run = await assistant.run(
        """
        for (let i = 0; i < 900; i++) log(`line ${i} é→😀`)
        await agent('😀'.repeat(5000) + 'end')
        await parallel([...Array(150).keys()].map(i => () => agent(`item ${i}`, {label: `é${i}`})))
        return { text: 'é→😀\\u202e\\x85\\x1b[2J\\ud83d'.repeat(2000) }
        """
    )
    assert "The rest: workflow_status(" in run
    result = await assistant.pages(run_id=run.id, view="result")
    assert json.loads("".join(result)) == {"text": "é→😀\u202e\x85\x1b[2J\ud83d" * 2000}
    log = await assistant.pages(run_id=run.id, view="log")
    assert "".join(log).split("\n") == [f"line {i} é→😀" for i in range(900)]
    calls = await assistant.pages(run_id=run.id, view="agents")
    assert [line.split(":")[0] for line in "".join(calls).split("\n")[1:]] == [
        f"#{i + 2} é{i}" for i in range(150)
    ]
    call = await assistant.pages(run_id=run.id, agent=1)
    assert f"[prompt]\n{'😀' * 5000}end" in "".join(call)
    assert min(map(len, (result, log, calls, call))) > 1
    assert "past the end" in await assistant.refused(
        "workflow_status", run_id=run.id, view="log", offset=10**6
    )
    assert "from 1 to 151" in await assistant.refused("workflow_status", run_id=run.id, view="agent")


@on_one_protocol
async def test_a_10_mb_result_is_stored_whole_and_its_pages_join_up(assistant):
    run = await assistant.run("return Array.from({length: 100000}, (_, i) => `${i} é→😀`.padEnd(95, '.'))")
    stored = (assistant.place.folder_of(run.id) / "result.json").read_bytes()
    assert len(stored) > 10**7
    assert json.loads(stored)[-1].startswith("99999 é→😀")
    assert "".join(await assistant.pages(run_id=run.id, view="result")).encode() == stored


async def test_a_dry_run_ends_with_the_call_that_runs_it_for_real(assistant):
    dry = await assistant.start("return [args, (await agent('x')).length > 0]", args="7", dry_run=True)
    dry = await assistant.finish(dry)
    assert "Forecast:\n  1 agent call" in dry
    real = await assistant.run(**dry.next_call[1])
    assert real.result == [7, True]
    assert "Dry run" not in real


async def test_a_script_that_throws_shows_its_line_and_how_to_mend_it(assistant):
    failed = await assistant.run("const a = 1\nreturn a.b.c")
    assert failed.status == "failed"
    assert "return a.b.c" in failed
    assert failed.next_call == ("workflow", {"resume_from_run_id": failed.id, "script": "…"})


BAD_CALLS = [
    ("workflow", {}, ["nothing to run", "script_path"]),
    ("workflow", {"script": "const a = 1\nconst b = = 2"}, ["line 2", "const b = = 2", "^"]),
    ("workflow", {"script": "a = 1\nif a\n  return None", "language": "python"}, ["line 2", "if a", "^"]),
    ("workflow", {"script": "return 1", "language": "ruby"}, ["ruby", "python"]),
    ("workflow", {"name": "nope"}, ["nope", "fan-out-audit", ".agents/workflows"]),
    ("workflow", {"name": "fan-out-audit", "args": '{"files": 3}'}, ["files", "array"]),
    ("workflow", {"name": "gated-fix"}, ["write"]),
    ("workflow", {"script": ["return 1"]}, ["parameter script", "string"]),
    ("workflow", {"script": "return 1", "concurrency": "many"}, ["concurrency", "integer", "'many'"]),
    ("workflow", {"script": "return 1", "concurrency": 0}, ["concurrency", "from 1"]),
    ("workflow", {"script": "return 1", "budget_usd": -1}, ["budget_usd", "above 0"]),
    ("workflow", {"script": "return 1", "budget_tokens": "9" * 400}, ["budget_tokens", "500k"]),
    ("workflow", {"script": "return 1", "acess": "read"}, ["'acess'", "Did you mean access?"]),
    ("workflow", {"script": "return 1", "access": "full"}, ["ceiling", 'max_access = "full"']),
    ("workflow", {"script": "return 1", "cwd": ".."}, ["home folder", "workspaces"]),
    ("workflow", {"script": "return 1", "cwd": "../elsewhere"}, ["outside the workspace", "workspaces"]),
    ("workflow", {"script_path": "../other.js"}, ["outside the workspace", "extra_dirs"]),
    ("workflow", {"script_path": "missing.js"}, ["missing.js"]),
    ("workflow", {"script_path": "a\0.js"}, ["not a usable path"]),
    ("workflow", {"script": "return 1", "save_as": "../up"}, ["../up", "name"]),
    ("workflow", {"resume_from_run_id": "wf_000000000000"}, ["Unknown run 'wf_000000000000'"]),
    ("workflow_status", {"run_id": "../.."}, ["Unknown run"]),
    ("workflow_status", {"view": "result"}, ["needs a run_id"]),
    ("workflow_status", {"view": "everything"}, ["view", "'summary'", "'log'"]),
    ("workflow_status", {"wait_seconds": -1}, ["wait_seconds", "0"]),
    ("workflow_stop", {}, ["run_id", "required"]),
    ("workflow_stop", {"run_id": "x", "action": "kill"}, ["action", "'pause'"]),
    ("workflow", {"script": "return 1", "allowed_hosts": ["example.test"]}, ["no parameter 'allowed_hosts'"]),
    ("workflow", {"script": "return 1", "passEnv": ["TOKEN"]}, ["no parameter 'passEnv'"]),
    ("workflow", {"script": "return 1", "write_paths": [".."]}, ["no parameter 'write_paths'"]),
]


async def test_bad_calls_name_cause_and_fix_and_the_server_goes_on(assistant):
    runs = set(assistant.place.home.glob("runs/*"))
    for tool, arguments, words in BAD_CALLS:
        message = await assistant.refused(tool, **arguments)
        assert all(word in message for word in words), (arguments, message)
    assert set(assistant.place.home.glob("runs/*")) == runs
    assert (await assistant.run("print('to stdout?')\nreturn None")).status == "completed"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", "mcp-workflows config set model "),
        ('model = "sampling"', "no MCP client that offers sampling"),
        ('model = "anthropic:claude-haiku-4-5"', "ANTHROPIC_API_KEY"),
        ("model = mock", "not valid TOML"),
        (MOCK + "concurency = 2", "Did you mean concurrency?"),
    ],
)
async def test_a_bad_config_refuses_launches_but_runs_can_still_be_seen_and_stopped(assistant, config, words):
    run = await assistant.start(WAITS)
    assistant.place.configure(config)
    assert words in await assistant.refused("workflow", script="return 1")
    assert f"running {run.id}" in await assistant.call("workflow_status")
    assert (await assistant.client.list_prompts()).prompts
    assert (await assistant.steer(run.id)).status == "stopped"


async def test_launches_made_together_stay_within_max_live_runs(assistant):
    assistant.place.configure(MOCK + "max_live_runs = 2")
    texts = []

    async def launch():
        texts.append((await assistant.client.call_tool("workflow", {"script": WAITS})).content[0].text)

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(launch)
    started = [text.split()[1] for text in texts if text.startswith("running")]
    assert len(started) == sum("max_live_runs" in text for text in texts) == 2
    assert "max_live_runs" in await assistant.refused("workflow", script=WAITS, detach=True)
    await assistant.steer(started[1])
    assert "still live" in await assistant.refused("workflow", resume_from_run_id=started[0])
    await assistant.steer(started[0])


async def test_a_run_is_a_resource_as_json_and_as_a_report(assistant):
    run = await assistant.run("meta = {'name': 'seen'}\nreturn [await agent('x', label='only') != '']")
    described = json.loads(await assistant.read(f"workflow://runs/{run.id}"))
    assert (described["name"], described["status"], described["result"]) == ("seen", "completed", [True])
    assert "#1 only: succeeded" in await assistant.read(f"workflow://runs/{run.id}/report")
    listed = {resource.uri for resource in (await assistant.client.list_resources()).resources}
    assert {"workflow://guide", "workflow://saved/code-review", f"workflow://runs/{run.id}"} <= listed
    templates = (await assistant.client.list_resource_templates()).resource_templates
    assert [template.uri_template.removeprefix("workflow://") for template in templates] == [
        "saved/{name}",
        "runs/{run_id}",
        "runs/{run_id}/report",
    ]
    reference = {"type": "ref/resource", "uri": "workflow://runs/{run_id}"}
    found = await assistant.client.complete(reference, {"name": "run_id", "value": run.id[:11]})
    assert found.completion.values == [run.id]
    for uri, words in {"runs/x": "Unknown run", "saved/x": "fan-out-audit", "x": "workflow://guide"}.items():
        with pytest.raises(MCPError, match=words):
            await assistant.read(f"workflow://{uri}")


async def test_save_as_makes_a_prompt_and_an_edited_file_runs_in_its_new_form(assistant):
    schema = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
    schema["properties"]["depth"] = {"enum": ["deep", "quick"]}
    meta = json.dumps({"name": "draft", "description": "Doubles", "args": schema})
    await assistant.run(f"export const meta = {meta}\nreturn [args.n * 2]", args={"n": 1}, save_as="double")
    (prompt,) = [each for each in (await assistant.client.list_prompts()).prompts if each.name == "double"]
    assert [(each.name, each.required) for each in prompt.arguments] == [("n", True), ("depth", False)]
    found = await assistant.client.complete(
        {"type": "ref/prompt", "name": "double"}, {"name": "depth", "value": "q"}
    )
    assert found.completion.values == ["quick"]
    text = (await assistant.client.get_prompt("double", {"n": "4"})).messages[0].content.text
    arguments, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    assert (await assistant.run(**arguments)).result == [8]

    file = assistant.place.project / ".agents/workflows/double.js"
    file.write_text(file.read_text().replace("* 2", "* 3"))
    assert (await assistant.run(**arguments)).result == [12]
    assert await assistant.read("workflow://saved/double") == file.read_text()
    assert "double (project): Doubles Args: n, depth?" in "".join(await assistant.pages())
    with pytest.raises(MCPError, match="double"):
        await assistant.client.get_prompt("dubble")


@on_one_protocol
@pytest.mark.parametrize("steps", [100, 1000])
async def test_a_question_is_given_whole_and_with_its_lines_before_an_answer_is_asked_for(assistant, steps):
    plan = "\n".join(f"  {number}. Move módulo {number}." for number in range(steps))
    reply = await assistant.start("return await ask(args.p, {choices: ['Go']})", args={"p": plan}, wait=True)
    shown = reply.body
    while "offset" in reply.next_call[1]:
        assert "workflow_stop" not in reply
        reply = await assistant.call(reply.next_call[0], **reply.next_call[1])
        shown += reply.body
    assert f"{plan}\nChoices: Go" in shown
    assert (await assistant.finish(await assistant.steer(reply.id, answer="Go"))).status == "completed"


@on_one_protocol
async def test_the_guide_fits_one_reply(assistant):
    assert await assistant.pages(view="guide") == [await assistant.read("workflow://guide")]


@on_one_protocol
async def test_the_examples_that_a_model_is_shown_run(assistant):
    description = (await assistant.client.list_tools()).tools[0].description
    guide = await assistant.read("workflow://guide")
    examples = [description.split("\n\n")[2], *(part.partition("\n")[2] for part in guide.split("```")[1::2])]
    assert len(examples) >= 4
    for example in examples:
        run = await assistant.run(
            example, args={"files": ["a"]}, access="write", dry_run="worktree" in example
        )
        assert run.status == "completed", run


@on_one_protocol
async def test_the_status_of_1000_calls_puts_the_failures_first_and_shows_every_phase(assistant):
    run = await assistant.run(
        """
        const impossible = {type: 'integer', minimum: 2, maximum: 1}
        return await pipeline([...Array(1000).keys()],
          i => agent(`item ${i} `.repeat(50), {phase: `Part ${i % 10}`, schema: i % 10 ? null : impossible}),
          (answer, i) => { if (i % 7 === 0) throw new Error(`bad item ${i}`); return answer })
        """
    )
    assert run.startswith(
        f"completed_with_errors {run.id} (workflow): 100 of 1,000 calls failed (100 schema), 128"
    )
    assert run.index("schema: 100 calls") < run.index("bad item 7") < run.index("Part 0: 0/100 succeeded")
    assert "Part 9: 100/100 succeeded" in run
    assert "A large run" in run
    assert 'view="agent", agent=1' in run
    assert 'view="result"' in run


@on_one_protocol
async def test_a_message_to_a_backend_that_cannot_take_it_is_refused_by_name(assistant):
    run = await assistant.start("await ask('Go on?'); return await agent('queued')", wait=True)
    await assistant.steer(run.id, action="pause")
    await assistant.steer(run.id, answer="yes")
    await assistant.until(run.id, "1 queued")
    refusal = await assistant.refused("workflow_stop", run_id=run.id, agent=2, message="hi")
    assert "runs on mock, which cannot take a message" in refusal
    await assistant.steer(run.id)
