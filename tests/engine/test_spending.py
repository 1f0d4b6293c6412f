"""Budgets, caps and costs."""

import threading

import pytest

from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.usage import Usage
from tests.support.model_server import Answer, Call

pytestmark = pytest.mark.anyio

FAN_OUT = "return await parallel(Array.from({length: args}, (_, i) => () => agent(`item ${i}`)))"
LOOP = "for (let i = 0; i < 50; i++) await agent(`item ${i}`)"


async def test_a_fan_out_stops_at_a_budget_of_tokens_and_a_resume_goes_on(workflows, model):
    model.respond = lambda _: Answer("done", output_tokens=500)
    first = await workflows.run(FAN_OUT, args=200, budget_tokens=1000)
    sent = len(model.requests)
    assert sent == 2
    assert (first.status, first.json["failures"]) == ("completed_with_errors", {"budget": 200 - sent})
    assert f"{200 - sent} budget" in first.report.splitlines()[0]
    second = await workflows.run(resume=first.id, budget_tokens=1_000_000, retry_failed=False)
    assert (second.status, len(model.requests)) == ("completed", 200)


async def test_a_spent_budget_throws_by_name_in_both_languages(workflows, model):
    scripts = [
        "await agent('a'); try { await agent('b') } catch (error) { return error.name }",
        "await agent('a')\ntry:\n    await agent('b')\nexcept WorkflowBudgetExceededError:\n"
        "    return 'WorkflowBudgetExceededError'",
    ]
    for script in scripts:
        outcome = await workflows.run(script, budget_tokens=10)
        assert (outcome.status, outcome.result) == ("completed_with_errors", "WorkflowBudgetExceededError")
    uncaught = await workflows.run("await agent('a')\nawait agent('b')", budget_tokens=10)
    assert (uncaught.status, uncaught.json["error"]["line"]) == ("failed", 2)
    assert "20 of 10 output tokens (budget_tokens)" in uncaught.error


async def test_the_budget_and_the_turn_limit_act_between_an_agents_turns(workflows, model):
    model.respond = lambda _: Answer(calls=[Call("list")])
    outcome = await workflows.run("return await parallel([agent('a')])", budget_tokens=50)
    assert (outcome.json["failures"], len(model.requests)) == ({"budget": 1}, 3)
    workflows.configure("max_turns = 4")
    outcome = await workflows.run("return await agent('a')")
    assert (outcome.json["failures"], len(model.requests)) == ({"turn_limit": 1}, 3 + 4)


async def test_the_default_cap_is_25_dollars_at_the_configured_price(workflows, model):
    workflows.configure('[prices."openai-chat:gpt-5.2"]\ninput = 0\noutput = 500000')
    outcome = await workflows.run(LOOP)
    assert (outcome.status, len(model.requests)) == ("failed", 3)
    assert outcome.json["usage"]["cost_usd"] == 30
    assert "budget_usd" in outcome.error


async def test_an_unknown_price_is_never_zero_and_is_capped_in_tokens(workflows, model):
    workflows.use(model, "ollama")
    model.respond = lambda _: Answer("done", input_tokens=2_000_000)
    outcome = await workflows.run(LOOP)
    assert (outcome.status, len(model.requests)) == ("failed", 3)
    assert outcome.json["usage"]["cost_usd"] is None
    assert "cost unknown" in outcome.report
    assert "max_unpriced_tokens" in outcome.error
    assert any("large run" in warning for warning in outcome.json["warnings"])


async def test_a_dollar_budget_that_an_unknown_price_escapes_is_warned_of(workflows, world):
    async def unpriced(task, link):
        link.spent(Usage(10, 5, unpriced=15))
        return Reply("done")

    world.run = unpriced
    assert (await workflows.run(FAN_OUT, args=2)).json["warnings"] == []
    (warning,) = (await workflows.run(FAN_OUT, args=2, budget_usd=1)).json["warnings"]
    assert "budget_usd" in warning
    assert "[prices]" in warning


async def test_an_estimated_count_says_so(workflows, model):
    model.respond = lambda _: Answer("done", reports_usage=False)
    outcome = await workflows.run("return await agent('a')")
    assert outcome.json["usage"]["estimated"]
    assert outcome.json["usage"]["cost_usd"] > 0
    assert "(estimated)" in outcome.report


async def test_no_more_calls_run_at_once_than_there_are_slots(workflows, model):
    release = threading.Event()
    model.respond = lambda _: Answer("done", hold=release)
    run = await workflows.start(FAN_OUT, args=12, concurrency=3)
    await model.until(3)
    assert [call.status for call in run.state().calls] == ["running"] * 3 + ["queued"] * 9
    release.set()
    assert (await workflows.finish(run)).status == "completed"
    assert model.peak_in_flight == 3


@pytest.mark.parametrize("ending", ["return 1", "throw new Error('no')"])
async def test_a_fan_out_that_is_never_awaited_starts_nothing(workflows, ending):
    outcome = await workflows.run(f"for (let i = 0; i < 500; i++) agent(`${{i}}`); {ending}", model="mock")
    assert (outcome.status, len(outcome.state.calls)) == ("failed", 500)
    assert not any(call.started_at for call in outcome.state.calls)


async def test_the_call_cap_throws_and_names_its_setting(workflows):
    workflows.configure("max_agent_calls = 5")
    outcome = await workflows.run(LOOP, model="mock")
    assert (outcome.status, outcome.json["agents"]["total"]) == ("failed", 5)
    assert "max_agent_calls" in outcome.error


@pytest.mark.parametrize("concurrency", [1, 4, 16])
async def test_money_for_20_calls_finishes_at_least_8_of_20_items(workflows, model, concurrency):
    workflows.configure('[prices."openai-chat:gpt-5.2"]\ninput = 100\noutput = 0')
    model.respond = lambda _: Answer("done", input_tokens=10_000)
    script = """const text = ' word'.repeat(7500)
        return await pipeline(Array.from({length: 20}, (_, i) => i),
          i => agent(i + text), (_, i) => agent(-i + '.' + text))"""
    outcome = await workflows.run(script, budget_usd=20, concurrency=concurrency)
    assert outcome.result.count("done") >= 8
    assert len(model.requests) <= 21


async def test_large_prompts_end_within_one_request_of_the_budget(workflows, model):
    workflows.configure('[prices."openai-chat:gpt-5.2"]\ninput = 5\noutput = 0')
    model.respond = lambda _: Answer("done", input_tokens=150_000)
    script = "await parallel(Array.from({length: 16}, (_, i) => () => agent(i + ' abc'.repeat(150000))))"
    outcome = await workflows.run(script, budget_usd=1)
    assert (outcome.json["usage"]["cost_usd"], outcome.json["failures"]) == (1.5, {"budget": 14})


async def test_a_loop_of_follow_ups_does_not_keep_an_older_call_out(workflows):
    script = """let done = false
        await parallel([async () => { while (!done) await agent('Done yet?') },
                        () => agent('Do it.').then(() => done = true)])"""
    assert (await workflows.run(script, model="mock", concurrency=1)).status == "completed"
