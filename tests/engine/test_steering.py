"""Stop, pause, skip, retry and answers, sent through the store as another process would."""

import json
import threading
from types import SimpleNamespace

import anyio
import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.steering import Steering
from mcp_workflows.store import folder
from tests.support.model_server import Answer, in_turn
from tests.support.runs import count, until

pytestmark = pytest.mark.anyio

THREE = "return await parallel(['a', 'b', 'c'].map(x => () => agent(x, args)))"


def outsider(workflows, run):
    return workflows.app.store.find(run.folder.run_id)


async def test_a_stop_hangs_up_on_the_model_and_keeps_finished_calls(workflows, model):
    model.respond = lambda request: "done" if request.last_prompt == "a" else Answer(hold=threading.Event())
    run = await workflows.start(THREE)
    await model.until(3)
    await until(run, lambda state: count(state, "succeeded") == 1)
    await (stored := outsider(workflows, run)).steer(Steering("stop"))
    await stored.steer(Steering("stop"))
    assert (stored.state().status, count(stored.state(), "stopped")) == ("stopped", 2)
    await model.until(lambda _: model.in_flight == 0)
    model.respond = lambda _: "done"
    assert (await workflows.run(resume=run.folder.run_id)).json["misses"] == {"unfinished": 2}


async def test_a_pause_lets_running_agents_finish_starts_none_and_holds_the_clock(workflows, model):
    release = threading.Event()
    model.respond = lambda _: Answer("done", hold=release)
    run = await workflows.start(THREE, concurrency=1)
    await model.until(1)
    await (stored := outsider(workflows, run)).steer(Steering("pause"))
    elapsed = stored.state().elapsed
    release.set()
    await until(stored, lambda state: count(state, "succeeded") == 1)
    state = stored.state()
    assert (state.status, count(state, "queued"), state.elapsed) == ("paused", 2, elapsed)
    await stored.steer(Steering("continue"))
    assert (await workflows.finish(run)).result == ["done"] * 3


async def test_a_skipped_call_gives_null_whether_running_or_queued(workflows, model):
    model.respond = in_turn(Answer(hold=threading.Event()), "done")
    run = await workflows.start(THREE, args={"operator": "one"})
    await model.until(1)
    await run.steer(Steering("skip", 2))
    assert count(run.state(), "running") == 1
    await run.steer(Steering("skip", 1))
    outcome = await workflows.finish(run)
    assert (outcome.status, outcome.result) == ("completed_with_errors", [None, None, "done"])
    assert "2 skipped" in outcome.report.splitlines()[0]
    with pytest.raises(Refusal, match="too late"):
        await run.steer(Steering("retry", 3))
    with pytest.raises(Refusal, match="from 1 to 3"):
        await run.steer(Steering("skip", 4))


@pytest.mark.parametrize(("options", "result"), [({"maxTurns": 1}, "done"), ({"gate": "exit 1"}, None)])
async def test_a_message_that_no_turn_can_read_is_a_doubt(workflows, model, options, result):
    sent = threading.Event()
    model.respond = in_turn(Answer("done", hold=sent))
    run = await workflows.start(
        "return await agent('a', {...args, maxTurns: 1})", args=options, access="write"
    )
    await model.until(1)
    await run.steer(Steering("message", 1, message="Use tabs."))
    sent.set()
    outcome = await workflows.finish(run)
    assert outcome.result == result
    assert "came too late" in outcome.report.partition("## Doubts")[2]
    assert outcome.status == "completed_with_errors"
    assert "came too late" in (await workflows.run(resume=outcome.id, retry_failed=False)).report


async def test_a_retry_starts_a_running_call_afresh(workflows, model):
    model.respond = in_turn(Answer(hold=threading.Event()), "second try")
    run = await workflows.start("return await agent('a')")
    await model.until(1)
    await outsider(workflows, run).steer(Steering("retry", 1))
    outcome = await workflows.finish(run)
    assert (outcome.status, outcome.result, model.requests[1].user_texts) == (
        "completed",
        "second try",
        ["a"],
    )


async def test_a_question_waits_while_other_branches_go_on_and_is_not_asked_twice(workflows):
    script = "return (await parallel([() => ask('Ship?', {choices: ['Yes', 'No']}), () => agent('a')]))[0]"
    run = await workflows.start(script, model="mock", concurrency=1)
    await until(stored := outsider(workflows, run), lambda state: count(state, "succeeded") == 1)
    with pytest.raises(Refusal, match="one of: Yes, No"):
        await stored.steer(Steering("continue", answer="maybe"))
    await stored.steer(Steering("continue", answer="yes"))
    first = await workflows.finish(run)
    assert first.result == (await workflows.run(resume=first.id)).result == "Yes"


async def test_an_unattended_question_takes_its_default_or_fails(workflows):
    unattended = {"model": "mock", "attended": False}
    assert (await workflows.run("return await ask('Ship?', {default: 'no'})", **unattended)).result == "no"
    assert "Give it a default" in (await workflows.run("return await ask('Ship?')", **unattended)).error
    stray = "return await ask('Ship?', {choices: ['yes'], default: 'no'})"
    assert "not among its choices" in (await workflows.run(stray, **unattended)).error


@pytest.mark.parametrize(
    "text", ['{"action": "teleport"}', '{"action": "skip", "agent": "first"}', "[]", "{"]
)
async def test_steering_that_this_release_does_not_know_is_refused_to_its_sender(
    workflows, monkeypatch, text
):
    run = await workflows.start("await ask('Go on?')", model="mock")
    monkeypatch.setattr(folder, "json", SimpleNamespace(dumps=lambda _: text, loads=json.loads))
    with pytest.raises(Refusal, match="does not understand"):
        await outsider(workflows, run).steer(Steering("pause"))
    assert run.state().status == "running"


async def test_an_unknown_field_is_ignored_and_none_is_sent_to_an_earlier_release(workflows):
    run = await workflows.start("await ask('Go on?')", model="mock")
    assert json.loads(run.folder.leave_steering(Steering("continue")).read_bytes()) == {"action": "continue"}
    (run.folder.path / "steer-9-1.json").write_text('{"action": "pause", "reason": "lunch"}')
    await until(run, lambda state: state.status == "paused")


async def test_a_backend_that_takes_no_message_is_refused_by_name(workflows, world):
    world.run = lambda *_: anyio.sleep_forever()
    run = await workflows.start("await agent('a')")
    await until(run, lambda state: count(state, "running"))
    with pytest.raises(Refusal, match="ollama:world, which cannot take a message"):
        await outsider(workflows, run).steer(Steering("message", message="Hello"))
