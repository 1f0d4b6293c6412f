"""Steering, limits and faults that arrive at the worst moment."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from mcp_workflows.app import backends
from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.usage import Usage
from mcp_workflows.engine.calls.agent import AgentWork
from mcp_workflows.engine.turns import attempts, slots
from mcp_workflows.engine.turns import link as call_link
from mcp_workflows.workspace import local_place
from tests.support.repository import make_repository
from tests.support.runs import count, until

pytestmark = pytest.mark.anyio


async def ended(workflows, run):
    async with asyncio.timeout(20):
        return await workflows.finish(run)


@pytest.mark.parametrize(
    ("steering", "status"), [(Steering("stop"), "stopped"), (Steering("skip", 1), "skipped")]
)
async def test_steering_is_not_lost_on_a_call_that_the_watchdog_is_ending(workflows, world, steering, status):
    hanging_up, told = asyncio.Event(), asyncio.Event()

    async def stall_once(task, link):
        if hanging_up.is_set():
            return Reply("second attempt")
        try:
            await asyncio.Event().wait()
        finally:
            hanging_up.set()
            await to_the_end(told.wait())

    world.run = stall_once
    run = await workflows.start("await agent('a', {stallMs: 1})")
    await hanging_up.wait()
    workflows.app.store.find(run.folder.run_id).folder.leave_steering(steering)
    while list(run.folder.path.glob("steer-*")):
        await run.wait(0.01)
    await run.wait(0.05)
    told.set()
    assert (await ended(workflows, run)).state.calls[0].status == status


async def test_a_stop_while_work_is_being_committed_keeps_the_work_and_the_answer(
    workflows, world, monkeypatch
):
    make_repository(workflows.project, {"a": ""})
    settle, stops = local_place.settle_worktree, []

    async def stop_then_settle(*arguments, **options):
        stops.append(asyncio.create_task(run.steer(Steering("stop"))))
        return await settle(*arguments, **options)

    async def write(task, link):
        (task.scope.directory / "new").write_text("work")
        return Reply("done")

    world.run = write
    monkeypatch.setattr(local_place, "settle_worktree", stop_then_settle)
    run = await workflows.start("await agent('a', {isolation: 'worktree'})", access="write")
    outcome = await ended(workflows, run)
    await asyncio.gather(*stops)
    assert (outcome.status, outcome.json["worktrees"][0]["changed_files"]) == ("stopped", ("new",))
    assert count(outcome.state, "succeeded") == 1


async def test_waiting_for_a_narrowed_slot_is_not_being_throttled(workflows, world, monkeypatch):
    clock, prompts, long_work = SimpleNamespace(ahead=0), [], asyncio.Event()
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + clock.ahead)
    for module in (attempts, call_link, slots):
        monkeypatch.setattr(module, "time", later)

    async def throttle_twice(task, link):
        await link.turn()
        prompts.append(task.prompt)
        if task.prompt == "long":
            await long_work.wait()
        elif prompts.count("short") <= 2:
            raise CallFailure(Cause.THROTTLED, "Slow down.", retry_after=0)
        return Reply("done")

    world.run = throttle_twice
    run = await workflows.start("return await parallel([agent('long'), agent('short')])")
    await until(run, lambda state: state.notice)
    clock.ahead = 3600
    long_work.set()
    assert (await ended(workflows, run)).result == ["done", "done"]


async def test_answers_in_flight_are_kept_when_a_spent_budget_ends_the_script(workflows, world):
    async def answer(task, link):
        await link.turn()
        while task.prompt == "b" and not run._ending:
            await run.wait(0.01)
        await asyncio.sleep(0.05)
        link.spent(Usage(output=100))
        return Reply("done")

    world.run = answer
    script = "await Promise.all(['a', 'b', 'c'].map(x => agent(x)))"
    run = await workflows.start(script, concurrency=2, budget_tokens=50)
    outcome = await ended(workflows, run)
    assert (outcome.status, count(outcome.state, "succeeded"), outcome.state.usage.output) == (
        "failed",
        2,
        200,
    )


async def test_a_fault_in_finishing_a_call_fails_the_run_and_does_not_hang_it(workflows, world, monkeypatch):
    monkeypatch.setattr(AgentWork, "finishing", lambda *_: 1 / 0)
    outcome = await ended(workflows, await workflows.start("await agent('a')"))
    assert outcome.error.startswith("Internal error, ZeroDivisionError")


async def test_a_fault_before_the_script_starts_fails_the_run_and_does_not_hang_it(
    workflows, world, monkeypatch
):
    monkeypatch.setattr(backends, "local_place", lambda *_: 1 / 0)
    outcome = await ended(workflows, await workflows.start("await agent('a')"))
    assert outcome.status == "failed"
    assert outcome.error.startswith("Internal error, ZeroDivisionError")
