"""What the engine does about each kind of trouble at a provider."""

import threading
import time

import pytest

from tests.support.model_server import Answer, Call, in_turn
from tests.support.runs import until

pytestmark = pytest.mark.anyio

ONE = "return await agent('a', args)"
FAN_OUT = "return await parallel(Array.from({length: args}, (_, i) => () => agent(`item ${i}`)))"
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.mark.parametrize(("error", "cause"), [("quota", "quota_spent"), ("bad_key", "bad_key")])
async def test_a_spent_quota_or_bad_key_ends_the_run_and_sends_nothing_queued(workflows, model, error, cause):
    model.respond = lambda _: Answer(error=error)
    first = await workflows.run(FAN_OUT, args=100, concurrency=4)
    assert (first.status, first.json["error"]["cause"]) == ("failed", cause)
    assert cause in first.report.splitlines()[0]
    assert 1 <= len(model.requests) <= 4
    model.respond = lambda _: "done"
    assert (await workflows.run(resume=first.id)).result == ["done"] * 100


async def test_throttling_holds_every_call_then_narrows_and_widens(workflows, model):
    together, arrivals, widths = threading.Event(), [], []

    def respond(request):
        arrivals.append(time.monotonic())
        widths.append(model.in_flight)
        if request.number <= 8:
            return Answer(error="throttled", retry_after=0.3, hold=together)
        return Answer("done", delay=0.02)

    model.respond = respond
    run = await workflows.start(FAN_OUT, args=60, concurrency=8)
    await model.until(8)
    throttled_at = time.monotonic()
    together.set()
    await until(run, lambda state: state.notice)
    assert "4 at a time" in run.state().notice
    outcome = await workflows.finish(run)
    assert (outcome.status, len(model.requests)) == ("completed", 68)
    assert min(arrivals[8:]) >= throttled_at + 0.3
    assert max(widths[8:15]) <= 4
    assert run._scheduler.slots.limit == 8


@pytest.mark.parametrize(("error", "cause"), [("throttled", "throttled"), ("overloaded", "overloaded")])
async def test_throttling_that_lasts_fails_the_run(workflows, model, error, cause):
    workflows.configure("throttle_timeout_seconds = 0.3")
    model.respond = lambda _: Answer(error=error, retry_after=0.1)
    outcome = await workflows.run(ONE)
    assert (outcome.status, outcome.json["error"]["cause"]) == ("failed", cause)


async def test_a_retry_after_past_the_limit_is_not_waited_for(workflows, model):
    model.respond = lambda _: Answer(error="throttled", retry_after=86_400)
    assert ((await workflows.run(ONE)).status, len(model.requests)) == ("failed", 1)


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        (Answer("No.", stop="refusal"), "model_refused", 1),
        (Answer("Half", stop="length"), "output_cut_short", 4),
        (Answer("Some text", breaks="drop"), "connection", 3),
    ],
)
async def test_a_failed_call_gives_null_and_heads_the_report(workflows, model, answer, cause, requests):
    model.respond = lambda _: answer
    outcome = await workflows.run(ONE)
    assert (outcome.status, outcome.result, len(model.requests)) == ("completed_with_errors", None, requests)
    assert f"1 of 1 call failed (1 {cause})" in outcome.report.splitlines()[0]


@pytest.mark.parametrize("silence", ["hold", "hold_midway"])
async def test_a_stalled_call_goes_on_from_its_conversation(workflows, model, silence):
    (workflows.project / "a.txt").write_text("the contents")
    stall = Answer("never ending", **{silence: threading.Event()})
    model.respond = in_turn(Answer(calls=[Call("read", {"path": "a.txt"})]), stall, "done")
    outcome = await workflows.run(ONE, args={"stallMs": 1000})
    assert (outcome.status, outcome.result, len(model.requests)) == ("completed", "done", 3)
    assert model.requests[2].user_texts == ["a"]
    assert "the contents" in model.requests[2].tool_results[0]


async def test_a_model_that_stays_silent_fails_as_stalled(workflows, model):
    model.respond = lambda _: Answer(hold=threading.Event())
    assert (await workflows.run(ONE, args={"stallMs": 100})).json["failures"] == {"stalled": 1}


async def test_a_slow_tool_is_no_stall(workflows, model):
    model.respond = in_turn(Answer(calls=[Call("shell", {"command": "sleep 1.5"})]), "done")
    outcome = await workflows.run(ONE, args={"stallMs": 1000})
    assert (outcome.result, len(model.requests)) == ("done", 2)


async def test_timeout_ms_ends_a_call_without_a_retry(workflows, model):
    model.respond = lambda _: Answer(hold=threading.Event())
    outcome = await workflows.run(ONE, args={"timeoutMs": 200})
    assert outcome.json["failures"] == {"timeout": 1}
    assert len(model.requests) <= 1


async def test_a_bad_value_is_repaired_with_its_error_paths(workflows, model):
    model.respond = in_turn(Answer(value={"count": "three"}), Answer(value={"count": 3}))
    assert (await workflows.run(ONE, args={"schema": COUNT})).result == {"count": 3}
    assert b"$.count: 'three' is not of type 'integer'" in model.requests[1].raw


async def test_a_model_that_always_sends_an_empty_object_costs_5_attempts(workflows, model):
    model.respond = lambda _: Answer(value={})
    outcome = await workflows.run(ONE, args={"schema": COUNT})
    assert (outcome.json["failures"], len(model.requests)) == ({"schema": 1}, 5)
    notes = [entry.text for entry in outcome.run.reader.detail(1).transcript if entry.role == "note"]
    assert [note.splitlines()[-1] for note in notes] == ["{}"] * 5


async def test_a_bad_schema_is_refused_before_it_is_paid_for(workflows, model):
    for schema in ({"type": "strng"}, {"$ref": f"{model.url}/schema.json"}):
        assert (await workflows.run(ONE, args={"schema": schema})).status == "failed"
    assert model.connections == 0
