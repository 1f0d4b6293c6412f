"""What a poll tells, on the real provider SDK against a scripted model."""

import threading
from collections import defaultdict

import pytest

from mcp_workflows.domain import events
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.launch import Choices, RunSettings
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.server.news import time_left
from mcp_workflows.store.runs import RunStore
from tests.support.client import Place, connect
from tests.support.model_server import Answer, ModelServer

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
    assert "".join(await assistant.pages(run_id=long.id, view="report")) == report


async def test_economy_is_kept_with_the_run(assistant):
    run = await assistant.run("return 1", economy=True)
    assert RunStore(assistant.place.home / "runs").find(run.id).state().started.choices.economy is True
