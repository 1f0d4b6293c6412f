"""What a poll tells, on the real provider SDK against a scripted model."""

import re
import threading
from collections import defaultdict

import anyio
import mcp_types as types
import pytest
from mcp import Client

from mcp_workflows.domain import events
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.launch import Choices, RunSettings
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.server import followed_runs, serving
from mcp_workflows.server.news import time_left
from mcp_workflows.store.runs import RunStore
from tests.support.client import COMMAND, Place, connect
from tests.support.model_server import Answer, Call, ModelServer

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
async def assistant(tmp_path_factory, model):
    async with connect(Place(tmp_path_factory.mktemp("polls"), **model.environment()), "auto") as assistant:
        yield assistant


async def test_a_poll_tells_once_what_is_new_and_how_long_the_rest_may_take(assistant, model):
    gates = defaultdict(threading.Event)
    model.respond = lambda request: Answer("ok", hold=gates[request.last_prompt])
    run = await assistant.start(
        "await pipeline(['a', 'b', 'c'], x => agent(x, {phase: 'Look'}), (_, x) => log(x))", concurrency=1
    )
    await model.until(1)
    assert "Time left" not in await assistant.status(run.id)
    assert "ago: nothing." in await assistant.status(run.id)
    gates["a"].set()
    await model.until(2)
    # The live view steers and reads beside the assistant, and must not use up its news.
    await assistant.steer(run.id, action="continue")
    await assistant.client.call_tool("workflow_status", {"run_id": run.id, "live": {}})
    polled = await assistant.status(run.id)
    assert "ago: 1 succeeded (#1 a)" in polled
    assert "Time left: about" in polled
    assert "succeeded (#1 a)" not in await assistant.status(run.id)
    assert "Time left" not in await assistant.steer(run.id)


def test_the_time_left_counts_each_phase_at_its_own_pace_and_the_slots(monkeypatch):
    settings = RunSettings("", "", "mock", Access.READ, False, 2, 100, None, None, None)
    state = RunState(events.RunStarted("wf_0", "n", "python", "value", (), settings, Choices()), 1000)
    for number, phase in enumerate(["slow", "quick", "slow", "slow", *["slow"] * 8, *["quick"] * 10], 1):
        state.apply(events.CallAsked(number, "agent", "", "", None, phase, None), 1000)
    assert time_left(state) == ""
    for number, start, end in [(1, 1000, 1120), (2, 1000, 1012), (3, 1120, None), (4, 1120, None)]:
        state.apply(events.CallStarted(number, False), start)
        if end:
            state.apply(events.CallFinished(number, CallStatus.SUCCEEDED), end)
    monkeypatch.setattr("time.time", lambda: 1180)
    # Two at a time: 2 x 60 s of those running, 8 x 120 s and 10 x 12 s.
    assert time_left(state) == "about 10 min"


async def test_a_report_comes_first_and_leaves_room_for_failures_and_the_result(assistant):
    script = "await parallel([() => { throw new Error('lost one') }]); return {report: args, found: 2}"
    short = await assistant.run(script, args="# Two bugs\n\n<img src=x>")
    assert short.split("\n")[:3] == [short.partition("\n")[0], "", "# Two bugs"]
    assert short.status == "completed_with_errors" and "\\<img" in short
    assert short.result == {"report": "# Two bugs\n\n<img src=x>", "found": 2}

    report = "\n".join(f"- finding {number} é" for number in range(2000))
    long = await assistant.run(script, args=report)
    assert long.index("finding 0") < long.index('view="report", offset=') < long.index("lost one")
    assert long.result == {"found": 2}
    assert "".join(await assistant.pages(run_id=long.id, view="report")).startswith(report)


async def test_economy_is_kept_with_the_run(assistant):
    run = await assistant.run("return 1", economy=True)
    assert RunStore(assistant.place.home / "runs").find(run.id).state().started.choices.economy is True


async def test_a_message_reaches_agents_before_their_next_turn_also_from_the_command_line(assistant, model):
    sent, before = threading.Event(), len(model.requests)

    def respond(request):
        if not request.tool_results:
            return Answer(calls=[Call("ls", {})], hold=sent)
        return " ".join(re.findall("only two|everyone|from a shell", request.raw.decode()))

    model.respond = respond
    run = await assistant.start("return await parallel([agent('one'), agent('two')])")
    await model.until(before + 2)
    assert "next turn of #2." in await assistant.steer(run.id, action="message", agent=2, message="only two")
    # A message with no action must not be taken for the default, which is to stop.
    assert "next turn of #1, #2." in await assistant.steer(run.id, message="everyone")
    command = [COMMAND, "stop", run.id, "--action", "message", "--agent", "1", "--message", "from a shell"]
    await anyio.run_process(command, env=assistant.place.environment)
    assert "needs a message" in await assistant.refused("workflow_stop", run_id=run.id, action="message")
    assert "action message" in await assistant.refused(
        "workflow_stop", run_id=run.id, action="stop", message="x"
    )
    sent.set()
    assert (await assistant.finish(run)).result == ["everyone from a shell", "only two everyone"]
    assert (
        "only two"
        in (await assistant.status(run.id, agent=2)).partition("[prompt]")[2].split("[assistant]")[0]
    )
    assert "too late" in await assistant.refused("workflow_stop", run_id=run.id, agent=1, message="late")


@pytest.mark.parametrize("cancels", [True, False])
async def test_a_client_that_gives_up_on_a_long_wait_gets_shorter_ones(workflows, monkeypatch, cancels):
    monkeypatch.setattr(followed_runs, "SAFE_WAIT_SECONDS", 0.5)
    run = await workflows.start("await ask('Go on?')", model="mock")
    codex = types.Implementation(name="codex-mcp-client", version="1")
    async with Client(serving._server(workflows.app), client_info=codex) as client:

        async def status(seconds, progress=None):
            arguments = {"run_id": run.folder.run_id, "wait_seconds": seconds}
            return (await client.call_tool("workflow_status", arguments, None, progress)).content[0].text

        assert "wait_seconds=280" in await status(280)
        outside, inside = anyio.create_memory_object_stream(100)
        async with anyio.create_task_group() as calls:
            calls.start_soon(status, 280, lambda *report: outside.send(report))
            # Reports come a second apart.
            await inside.receive(), await inside.receive()
            if cancels:
                calls.cancel_scope.cancel()
            else:
                await status(0.6)
            with anyio.fail_after(30, shield=True):
                while "wait_seconds=280" in await status(0):
                    await anyio.sleep(0.05)
            calls.cancel_scope.cancel()
