"""Silence, refused settings, errors, flex and caching on the hosted APIs."""

import threading
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from mcp_workflows.agents.providers import economy, locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.agents.contract import RecordingLink
from tests.support.model_server import Answer, Call, in_turn
from tests.support.runs import until

pytestmark = pytest.mark.anyio

READ = Answer(calls=[Call("read", {"path": "notes.txt"})])
FLEX_APIS = ["openai", "openai-chat", "google"]


def refusal(message, status=400, **fields):
    return Answer(status=status, body={"type": "error", "error": {"message": message, **fields}})


async def test_each_api_is_asked_for_its_signs_of_life(rig_for, server):
    for api in ("anthropic", "openai", "google"):
        await rig_for(api).run(route=Route(api, "high"))
    anthropic, openai, google = (request.body for request in server.requests)
    assert all(tool["eager_input_streaming"] for tool in anthropic["tools"])
    assert openai["reasoning"]["summary"] == "auto"
    assert b'houghts": true' in server.requests[2].raw, google


@pytest.mark.parametrize(
    ("api", "config", "seconds"),
    [
        ("anthropic", {}, (45, 180)),
        ("openai-chat", {}, (600, 600)),
        ("google", {}, (600, 600)),
        ("google", {"stall_seconds": 30}, (30, 30)),
        ("google", {"stall_seconds": 30, "providers": {"google": {"stall_seconds": 70}}}, (70, 70)),
        ("openai", {"stall_seconds": 30, "providers": {"openai": {"service_tier": "flex"}}}, (960, 960)),
    ],
)
async def test_the_silence_allowed_fits_the_api_and_the_config(rig_for, api, config, seconds):
    rig = rig_for(api, **config)
    await rig.run()
    assert rig.link.silences == [seconds]


@pytest.mark.parametrize("held", ["hold", "hold_midway"])
async def test_a_cancelled_scope_hangs_up_and_counts_the_request(rig, server, held):
    server.respond = in_turn(
        Answer("word " * 200, chunks=20, input_tokens=10_000, **{held: threading.Event()})
    )
    link = RecordingLink()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rig.run, "x" * 40_000, link)
        await (server.until(1) if held == "hold" else link.came_alive.wait())
        tasks.cancel_scope.cancel()
    await server.until(lambda requests: requests[0].abandoned)
    assert (link.usage.input, link.usage.estimated) == (pytest.approx(10_000, rel=0.15), True)
    assert link.usage.cost > 0


@pytest.mark.parametrize(
    ("api", "model", "older", "window"),
    [
        ("anthropic", "claude-sonnet-97-1", "claude-sonnet-", 1_000_000),
        ("openai", "gpt-97.1-luna", "-luna", 1_000_000),
        ("google", "gemini-97-flash-preview", "-flash", 1_000_000),
        ("google", "gemini-97-flash-lite", "-flash-lite", 1_000_000),
        ("openrouter", "anthropic/claude-opus-97.1", "claude-opus-", 1_000_000),
    ],
)
async def test_a_model_newer_than_the_tables_is_taken_for_the_newest_of_its_family(
    rig_for, server, api, model, older, window
):
    rig = rig_for(api, model)
    await rig.run(route=Route(api, "high"))
    assert (server.requests[0].model, str(server.requests[0].effort).lower()) == (model, "high")
    assert (rig.link.usage.cost > 0, rig.link.usage.estimated) == (True, True)
    assert (await rig.backend.load()).context_window >= window
    assert older in rig.link.warnings[0].partition("that of")[2]


async def test_a_refused_effort_is_stepped_back_from_once_for_the_run(rig_for, server):
    no = refusal('"thinking.type" must be "adaptive" for this model.', type="invalid_request_error")
    server.respond = lambda request: "Red." if request.body["thinking"]["type"] == "adaptive" else no
    # The tables say that this one can do without thinking. The server here disagrees.
    rig = rig_for("anthropic", "claude-sonnet-5")
    for _ in range(2):
        assert await rig.run(route=Route("anthropic", "off")) == "Red."
    assert [request.effort for request in server.requests][1:] == ["low", "low"]
    assert "refuses the effort off, so low is sent" in rig.link.texts("note")[0]


async def test_an_effort_is_stepped_back_from_when_only_the_errors_param_blames_it(rig_for, server):
    said = "Unsupported value: 'xhigh' is not supported with the 'gpt-97' model."
    no = refusal(said, param="reasoning.effort", code="unsupported_value")
    server.respond = lambda request: no if request.effort == "xhigh" else "Red."
    assert await rig_for("openai", "gpt-97").run(route=Route("openai", "xhigh")) == "Red."
    assert [request.effort for request in server.requests] == ["xhigh", "high"]


@pytest.mark.parametrize(
    ("api", "setting", "message"),
    [
        ("openai", b'"summary"', "Your organization must be verified to generate reasoning summaries."),
        ("openai-chat", b"prompt_cache_key", "Unrecognized request argument supplied: prompt_cache_key"),
        ("anthropic", b"eager_input", "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"),
        ("openai", b"flex", "Invalid service_tier argument"),
    ],
)
async def test_a_refused_extra_is_left_out_and_the_effort_kept(rig_for, server, api, setting, message):
    server.respond = lambda request: refusal(message) if setting in request.raw else "Red."
    rig = rig_for(api, providers={api: {"service_tier": "flex"}})
    for _ in range(2):
        assert await rig.run(route=Route(api, "high")) == "Red."
    assert [request.effort for request in server.requests] == [server.requests[0].effort] * 3


async def test_openrouters_credit_held_by_other_requests_is_throttling(rig_for, server):
    metadata = {"reason": "in_flight_budget_exhausted", "limit_source": "openrouter_in_flight_budget"}
    busy = refusal("This request would exceed your available credits.", 402, code=402, metadata=metadata)
    server.respond = in_turn(replace(busy, retry_after=5))
    with pytest.raises(CallFailure) as failure:
        await rig_for("openrouter").run()
    assert (failure.value.cause, failure.value.retry_after) == (Cause.THROTTLED, 5)


async def test_a_call_that_groq_cannot_parse_is_asked_for_again(rig_for, server):
    error = {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": "<f"}
    server.respond = in_turn(
        Answer(status=400, body={"error": error}), Answer(events=[{"error": error}]), "Red."
    )
    rig = rig_for("openai-chat", "openai/gpt-oss-120b")
    assert (await rig.run(), len(rig.link.usages)) == ("Red.", 3)
    server.respond = in_turn(Answer(status=400, body={"error": error}))
    with pytest.raises(CallFailure, match="Failed to call a function"):
        await rig.run()


async def test_an_answer_that_fills_the_window_is_compacted_at_the_calls_effort(rig_for, server):
    server.respond = in_turn(READ, Answer("It is", stop="window"), "My notes.", "Red.")
    assert await rig_for("anthropic", "claude-sonnet-5-5").run(route=Route("anthropic", "low")) == "Red."
    assert (server.requests[2].tools, server.requests[2].effort) == ([], "low")


async def test_openai_stores_nothing_unless_told_to_and_still_gets_its_thoughts_back(rig_for, server):
    server.respond = in_turn(replace(READ, thinking="Look."), "Red.")
    await rig_for("openai").run()
    await rig_for("openai", providers={"openai": {"store": True}}).run()
    assert [request.body["store"] for request in server.requests] == [False, False, True]
    assert b'"encrypted_content":"ZQ=="' in server.requests[1].raw


async def test_siblings_share_a_cache_key_that_only_openais_models_get(rig_for, server):
    rig = rig_for("openai")
    for prompt, instructions in (("a", "Rules."), ("b", "Rules."), ("a", "Other rules.")):
        await rig.run(prompt, instructions=instructions)
    await rig_for("openai-chat", "mistral-large").run()
    first, sibling, other, foreign = (request.body.get("prompt_cache_key") for request in server.requests)
    assert (first == sibling, first == other, foreign) == (True, False, None)


@pytest.mark.parametrize("api", FLEX_APIS)
async def test_flex_costs_half_if_the_provider_says_that_it_served_it(rig_for, server, api):
    standard, flex = rig_for(api), rig_for(api, providers={api: {"service_tier": "flex"}})
    await standard.run()
    await flex.run()
    full = standard.link.usage.usd
    assert [request.tier for request in server.requests] == [None, "flex"]
    assert (flex.link.usage.usd, flex.link.usage.flex_saved_usd) == pytest.approx((full / 2, full / 2))
    server.respond = in_turn(Answer("Red.", tier="default"))
    await flex.run()
    assert (flex.link.usage.usd, flex.link.usage.flex_saved_usd) == (full, 0)


@pytest.mark.parametrize("api", FLEX_APIS)
async def test_a_turn_goes_to_the_standard_tier_if_flex_is_full_but_not_for_a_rate_limit(
    rig_for, server, api
):
    unavailable = refusal("Resource unavailable.", 429, code="resource_unavailable")
    full = Answer(error="overloaded") if api == "google" else unavailable
    server.respond = in_turn(full, READ, Answer(error="throttled", retry_after=3))
    with pytest.raises(CallFailure) as failure:
        await rig_for(api, providers={api: {"service_tier": "flex"}}).run()
    assert failure.value.cause is Cause.THROTTLED
    assert [request.tier for request in server.requests] == ["flex", None, "flex"]


def test_economy_asks_for_flex_only_where_it_exists():
    own = {
        "groq": {"base_url": "https://groq.example"},
        "gate": {"api": "openai", "base_url": "https://g.example"},
    }
    config = economy(Config(providers={**own, "openai": {"max_output_tokens": 5}}))
    flex = [
        name
        for name in ("openai", "google", "gate", "groq", "anthropic", "ollama")
        if locate(f"{name}:m", config).settings.service_tier
    ]
    assert (flex, config.providers["openai"].max_output_tokens) == (["openai", "google", "gate"], 5)


async def wait_after(rig, server, answer):
    """The requests that keep an answer's conversation warm during an endless wait."""
    server.respond = in_turn(answer, replace(answer, cache_read=answer.cache_write, cache_write=0))
    await rig.run()
    with anyio.fail_after(60):
        rig.backend._api.cache_seconds = 1
        await rig.backend.keep_warm(replace(rig.task, conversation=rig.link.conversation), rig.link)
    return server.requests[1:]


async def test_the_cache_is_kept_warm_for_as_long_as_that_pays(rig_for, server, monkeypatch):
    monkeypatch.setattr("mcp_workflows.agents.loop.keeping_warm._DUE", 0)
    rig = rig_for("anthropic")
    pings = await wait_after(rig, server, Answer("Red.", cache_write=100_000))
    # Losing it costs 1.25 times the input price, and a ping 0.1 times.
    assert len(pings) == 5
    for key in ("tools", "system"):
        assert pings[-1].body[key] == server.requests[0].body[key]
    assert pings[-1].assistant_texts == ["Red."]
    assert rig.link.usage.cache_read == 500_000
    assert "only keeps" not in rig.link.conversation


async def test_nothing_is_kept_warm_that_was_not_cached(rig_for, server):
    assert await wait_after(rig_for("anthropic"), server, Answer("Red.", input_tokens=100_000)) == []


@pytest.mark.parametrize("api", ["anthropic", "openai", "google"])
async def test_a_conversation_stored_under_an_earlier_pydantic_ai_goes_on(rig, server, api):
    stored = Path(__file__).with_name("stored") / f"{api}.jsonl"
    await rig.run("And the keeper?", conversation=stored.read_text(encoding="utf-8"))
    (request,) = server.requests
    assert (request.first_prompt, request.assistant_texts[-1]) == ("Describe the lighthouse.", "Red.")
    assert "lighthouse is red" in request.tool_results[0]
    # The signature of its thought.
    assert b"c2ln" in request.raw or b"ZQ==" in request.raw


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "google", "openrouter"])
async def test_an_answer_is_the_same_in_any_number_of_chunks(rig, server):
    text = "The naïve 🚨 lighthouse,\n\n  data: is red. " * 20
    for chunks in (1, 7, 10_000):
        thinking = Answer(text, [Call("read", {"path": "notes.txt"})], thinking=text, chunks=chunks)
        server.respond = in_turn(thinking, Answer(text, chunks=chunks))
        assert await rig.run() == text
        assert server.requests[-1].assistant_texts[-1].endswith(text)
        assert (rig.link.usage.output, "is red" in server.requests[-1].tool_results[0]) == (40, True)


async def test_an_economy_run_reports_what_flex_and_caching_saved(workflows, server):
    server.respond = in_turn(Answer("Red.", input_tokens=100_000, cache_read=100_000, output_tokens=0))
    workflows.use(server, "openai-chat")
    run = await workflows.run("return await agent('a')", economy=True)
    # 1.75 USD for a million tokens, and a tenth of that from the cache.
    expected = {"cost_usd": 0.09625, "flex_saved_usd": 0.09625, "cache_saved_usd": 0.1575}
    assert {key: run.json["usage"][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert "Caching saved $0.16" in run.report


async def test_an_operators_cache_is_kept_warm_while_a_person_is_asked(workflows, server, monkeypatch):
    monkeypatch.setattr("mcp_workflows.agents.loop.keeping_warm._DUE", 0)
    server.respond = in_turn(Answer("Red.", cache_write=100_000), Answer("OK", cache_read=100_000))
    workflows.use(server, "anthropic")
    run = await workflows.start("await agent('a', {operator: 'o'}); return await ask('Go on?')")
    await until(run, lambda state: state.usage.cache_read == 500_000)
    assert server.requests[-1].assistant_texts == ["Red."]
