"""A conversation goes on with the next model when its own is out of service."""

import threading

import pytest

from mcp_workflows.cli.clients.variables import needed_variables
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from tests.engine.test_outages import FAN_OUT, short_pauses  # noqa: F401
from tests.support.model_server import Answer, Call, ModelServer

pytestmark = pytest.mark.anyio

FIRST, SECOND, THIRD = "claude-haiku-4-5", "gpt-6-luna", "gemini-3.8-flash"
FALLBACK = f'fallback = ["openai:{SECOND}", "google:{THIRD}"]\n'
READS = Answer("Looking.", [Call("read", {"path": "a.txt"})], thinking="Read first.")


@pytest.fixture
def server(workflows):
    (workflows.project / "a.txt").write_text("the contents")
    workflows.configure(FALLBACK + "throttle_timeout_seconds = 0.2")
    with ModelServer() as server:
        for api in ("google", "openai", "anthropic"):
            workflows.use(server, api)
        yield server


def failing(*models, error="quota"):
    return lambda request: Answer(error=error) if request.model in models else request.model


def asked(server):
    return [request.model for request in server.requests]


@pytest.mark.parametrize("error", ["quota", "no_model", "overloaded", "throttled", "server"])
async def test_the_next_model_goes_on_from_the_last_turn(workflows, server, error):
    server.respond = lambda request: READS if request.number == 1 else failing(FIRST, error=error)(request)
    outcome = await workflows.run("return await agent('Read a.txt')")
    assert (outcome.status, outcome.result) == ("completed", SECOND)
    assert asked(server).count(SECOND) == 1
    assert server.requests[-1].user_texts == ["Read a.txt"]
    assert "the contents" in server.requests[-1].tool_results[0]
    assert outcome.state.calls[0].model == f"openai:{SECOND}"
    assert f"openai:{SECOND} answers in place of anthropic:{FIRST}" in outcome.report


async def test_a_model_that_is_out_of_service_is_not_asked_again(workflows, server):
    server.respond = failing(FIRST, SECOND)
    outcome = await workflows.run(FAN_OUT, args=3, concurrency=1)
    assert outcome.result == [THIRD] * 3
    assert asked(server) == [FIRST, SECOND, THIRD, THIRD, THIRD]


async def test_an_outage_of_one_model_does_not_hold_the_next(workflows, server):
    workflows.configure(FALLBACK)
    waits = iter([500, 5000])
    server.respond = lambda request: (
        Answer(error="throttled", retry_after=next(waits), hold=both) if request.model == FIRST else "done"
    )
    both = threading.Event()
    run = await workflows.start(FAN_OUT, args=2)
    await server.until(2)
    both.set()
    assert (await workflows.finish(run)).result == ["done"] * 2


async def test_when_none_is_left_the_run_fails_and_can_be_resumed(workflows, server):
    server.respond = failing(FIRST, SECOND, THIRD)
    outcome = await workflows.run("return await agent('a')")
    assert (outcome.status, outcome.json["error"]["cause"]) == ("failed", "quota_spent")
    server.respond = failing()
    assert (await workflows.run(resume=outcome.id)).result == FIRST


@pytest.mark.parametrize("error", ["bad_key", "context"])
async def test_other_failures_stay_with_their_model(workflows, server, error):
    server.respond = failing(FIRST, error=error)
    await workflows.run("return await agent('a')")
    assert asked(server) == [FIRST]


async def test_a_tiers_own_list_replaces_the_one_at_the_top(workflows, server):
    workflows.configure(FALLBACK + f'tiers.deep.fallback = ["google:{THIRD}"]\ntiers.fast.fallback = []')
    server.respond = failing(FIRST, error="no_model")
    script = "return await parallel(['standard', 'deep', 'fast'].map(tier => () => agent('a', {tier})))"
    assert (await workflows.run(script)).result == [SECOND, THIRD, None]


async def test_a_continuation_falls_back_too_and_a_resume_pays_for_nothing(workflows, server):
    server.respond = lambda request: "one" if request.number == 1 else failing(FIRST)(request)
    script = "await agent('a', {label: 'x'}); return await agent('b', {resume: 'x'})"
    outcome = await workflows.run(script)
    assert outcome.result == SECOND
    assert server.requests[-1].assistant_texts == ["one"]
    assert (await workflows.run(resume=outcome.id)).result == SECOND
    assert len(server.requests) == 3


async def test_the_next_model_spends_from_the_same_budget_at_its_own_price(workflows, server):
    workflows.configure(FALLBACK + f'[prices."openai:{SECOND}"]\ninput = 0\noutput = 100000')
    server.respond = lambda request: Answer(error="quota") if request.model == FIRST else READS
    outcome = await workflows.run("return await agent('a')", budget_usd=1)
    assert asked(server) == [FIRST, SECOND]
    assert outcome.state.usage.usd == pytest.approx(2)


async def test_a_fallback_without_a_key_is_refused_at_launch(workflows, server):
    workflows.configure('fallback = ["openrouter:a/b"]')
    with pytest.raises(Refusal, match="OPENROUTER_API_KEY"):
        await workflows.run("return await agent('a')")


async def test_placeholders_never_stand_in_for_a_model(workflows, server):
    workflows.configure('fallback = ["mock"]')
    server.respond = failing(FIRST)
    outcome = await workflows.run("return await agent('a')")
    assert outcome.status == "failed"
    assert "no fallback for it" in outcome.report


def test_a_client_is_given_the_key_of_a_fallback():
    assert "OPENAI_API_KEY" in needed_variables("mock", Config(tiers={"fast": {"fallback": ["openai:m"]}}))
