"""Trouble that passes, and prompts that always fail."""

import itertools
import threading

import anyio
import pytest

from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.watchdog import TICK_SECONDS, Watchdog
from mcp_workflows.engine.turns import backoff
from tests.support.model_server import Answer, Call, ModelServer

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

FAN_OUT = "return await parallel(Array.from({length: args}, (_, i) => () => agent(`item ${i}`)))"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(backoff, "_PAUSES", tuple(pause / 50 for pause in backoff._PAUSES))
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 0.02)
    monkeypatch.setattr(backoff, "_LONGEST_SECONDS", 0.1)


@pytest.mark.parametrize("concurrency", [1, 16])
async def test_a_burst_of_500s_holds_the_run_and_fails_no_call(workflows, model, concurrency):
    model.respond = lambda request: Answer(error="server") if 20 < request.number <= 70 else "done"
    outcome = await workflows.run(FAN_OUT, args=60, concurrency=concurrency)
    assert (outcome.status, len(model.requests)) == ("completed", 110)


@pytest.mark.parametrize(("items", "drops"), [(1, 5), (4, 7)])
async def test_a_burst_of_broken_streams_fails_no_call(workflows, model, items, drops):
    model.respond = lambda request: Answer(
        "Some text", breaks="drop" if 1 < request.number <= 1 + drops else None
    )
    outcome = await workflows.run(f"await agent('first'); {FAN_OUT}", args=items)
    assert (outcome.status, len(model.requests)) == ("completed", 1 + drops + items)


@pytest.mark.parametrize("agents", [1, 40])
async def test_a_lost_connection_holds_the_run_and_agents_go_on_from_their_turn(workflows, world, agents):
    attempts, answered = itertools.count(), []

    async def flaky(task, link):
        for turn in range(len(task.conversation or ""), 2):
            await link.turn()
            if 1 <= next(attempts) <= 30:
                raise CallFailure(Cause.CONNECTION, "Connection refused.")
            answered.append(turn)
            link.checkpoint("x" * (turn + 1))
        return Reply("done")

    world.run = flaky
    outcome = await workflows.run(FAN_OUT, args=agents)
    assert (outcome.status, len(answered)) == ("completed", 2 * agents)


async def test_an_outage_that_lasts_fails_the_run_and_every_call_can_be_resumed(workflows, model):
    workflows.configure("throttle_timeout_seconds = 0.5")
    model.respond = lambda request: "done" if request.number == 1 else Answer(error="server")
    first = await workflows.run(f"await agent('first'); {FAN_OUT}", args=50, concurrency=8)
    assert (first.status, first.json["error"]["cause"]) == ("failed", "connection")
    assert first.json["agents"]["failed"] <= 8
    model.respond = lambda _: "done"
    assert (await workflows.run(resume=first.id, retry_failed=False)).status == "completed"


async def test_a_provider_that_never_answered_fails_quickly(workflows):
    with ModelServer() as gone:
        workflows.use(gone)
    assert (await workflows.run(FAN_OUT, args=20)).json["failures"] == {"connection": 20}


@pytest.mark.parametrize(
    ("items", "concurrency", "status"), [(3, 16, 504), (30, 1, 504), (30, 4, 504), (30, 4, 524)]
)
async def test_a_prompt_that_always_gets_504_fails_alone(workflows, model, items, concurrency, status):
    timeout = Answer(status=status, body={"error": {"message": "Gateway timeout"}})
    model.respond = lambda request: timeout if request.last_prompt == "item 1" else "done"
    outcome = await workflows.run(FAN_OUT, args=items, concurrency=concurrency)
    assert (outcome.status, outcome.result.count("done")) == ("completed_with_errors", items - 1)
    assert len(model.requests) <= items + 8


@pytest.mark.parametrize(("items", "concurrency"), [(3, 16), (30, 1), (30, 4)])
async def test_a_prompt_that_always_gets_503_fails_alone(workflows, model, items, concurrency):
    model.respond = lambda request: Answer(error="overloaded") if request.last_prompt == "item 1" else "done"
    outcome = await workflows.run(FAN_OUT, args=items, concurrency=concurrency)
    assert (outcome.status, outcome.result.count("done")) == ("completed_with_errors", items - 1)
    assert len(model.requests) == items + 6


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_a_burst_of_503s_fails_no_call(workflows, model, concurrency):
    model.respond = lambda request: Answer(error="overloaded") if 10 < request.number <= 30 else "done"
    assert (await workflows.run(FAN_OUT, args=30, concurrency=concurrency)).status == "completed"


async def test_a_stream_that_always_breaks_is_not_paid_for_without_end(workflows, model):
    model.respond = lambda request: (
        Answer("Some text", breaks="drop") if request.after_tool else Answer(calls=[Call("list")])
    )
    outcome = await workflows.run(FAN_OUT, args=1)
    assert (outcome.json["failures"], len(model.requests)) == ({"connection": 1}, 7)


async def test_silence_is_counted_only_while_the_process_runs():
    watchdog, arrived = Watchdog(10 * TICK_SECONDS), anyio.Event()

    async def suspended():
        # However long a suspension is, the run's timer fires once after it.
        await anyio.sleep(20 * TICK_SECONDS)
        watchdog.tick()
        arrived.set()
        await anyio.sleep(0)
        return Reply("done")

    assert (await watchdog.watch(suspended())).text == "done"


async def test_a_run_stops_itself_at_its_timeout(workflows, model):
    model.respond = lambda _: Answer(hold=threading.Event())
    outcome = await workflows.run(FAN_OUT, args=1, timeout_seconds=0.2)
    assert outcome.status == "stopped"
    assert "--timeout" in outcome.error
