import subprocess
import sys

import pytest

from mcp_workflows.agents.prices import priced
from mcp_workflows.agents.providers import check_model, locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.usage import Usage
from tests.support.model_server import KEY, Answer, Call, in_turn

pytestmark = pytest.mark.anyio

CONFIG = Config(
    providers={
        "local": {"base_url": "http://localhost:8080/v1"},
        "groq": {"base_url": "https://api.groq.com/openai/v1", "api_key_env": "GROQ_API_KEY"},
        "proxy": {"api": "anthropic", "base_url": "https://proxy.example/v1/"},
        "helper": {"command": ["helper", "acp"]},
        "bare": {"base_url": "localhost:8080"},
        "vague": {"api_key": "x"},
        "pasted": {"api": "openai", "api_key": "sk-secret\u2026"},
    },
    prices={
        "local:mine": {"input": 1, "output": 2, "cache_read": 0.5},
        "ollama:free": {"input": 0, "output": 0},
    },
)
USED = Usage(input=1000, output=100, cache_read=2000, cache_write=400)


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ("anthropic:claude-haiku-4-5", "ANTHROPIC_API_KEY is not set"),
        ("openai-chat:gpt-5.2", "OPENAI_API_KEY is not set"),
        ("google:gemini-3.8-flash", "GOOGLE_API_KEY or GEMINI_API_KEY is not set"),
        ("groq:llama", "GROQ_API_KEY is not set"),
        ("anthropic", "Write it like anthropic:claude-"),
        ("local:", "Write it like local:MODEL"),
        ("claude-haiku-4-5", "names no provider"),
        ("antropic:claude", "Did you mean 'anthropic'?"),
        ("gemini:flash", "Did you mean 'google'?"),
        ("other:model", "add [providers.other] with a base_url"),
        ("helper:model", "acp:helper"),
        ("bare:model", "providers.bare.base_url is not an http or https address"),
        ("vague:model", "Add base_url"),
        ("pasted:gpt-5.2", "providers.pasted.api_key has a line break or a character that is not ASCII"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_fix(spec, fix):
    with pytest.raises(Refusal) as refusal:
        check_model(spec, CONFIG)
    assert fix in str(refusal.value)
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("spec", "variables", "base_url", "key"),
    [
        ("ollama:qwen3:8b", {}, "http://localhost:11434/v1", None),
        ("ollama:qwen3", {"OLLAMA_BASE_URL": "http://box:11434/"}, "http://box:11434/v1", None),
        ("openai-chat:smol", {"OPENAI_BASE_URL": "http://box/v1"}, "http://box/v1", None),
        (
            "openai:gpt-5.2",
            {"OPENAI_API_KEY": " k\r\n", "OPENAI_BASE_URL": ""},
            "https://api.openai.com/v1",
            "k",
        ),
        ("proxy:claude", {"ANTHROPIC_API_KEY": "k"}, "https://proxy.example", None),
        ("groq:llama", {"GROQ_API_KEY": "g", "OPENAI_API_KEY": "k"}, "https://api.groq.com/openai/v1", "g"),
    ],
)
def test_a_spec_finds_its_address_and_key(monkeypatch, spec, variables, base_url, key):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    check_model(spec, CONFIG)
    endpoint = locate(spec, CONFIG)
    assert (endpoint.spec, endpoint.base_url, endpoint.key) == (spec, base_url, key)


async def test_a_provider_of_ones_own_gets_its_own_key_and_limit_only(rig_for, server, api):
    url = server.url + ("/v1" if api.startswith("openai") else "")
    for key in (None, "my-own-key"):
        entry = {"api": api, "base_url": url, "api_key": key, "max_output_tokens": 4321}
        await rig_for(api, spec="mine:some-model", providers={"mine": entry}).run()
    keyless, keyed = [str(request.headers) for request in server.requests]
    assert KEY not in keyless + keyed
    assert "my-own-key" in keyed
    assert b"4321" in server.requests[0].raw


def test_checking_a_model_and_making_its_backend_import_no_sdk():
    code = (
        "import sys; from mcp_workflows.agents import prices, providers; "
        "from mcp_workflows.agents.loop.backend import Config, LoopBackend; "
        "providers.check_model('ollama:a', Config()); LoopBackend('ollama:a', Config()); "
        "print({'pydantic_ai', 'openai', 'anthropic', 'genai_prices', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("spec", "usd"),
    [
        # 1, 5, 0.10 and 1.25 USD for a million tokens.
        ("anthropic:claude-haiku-4-5", 0.0022),
        ("proxy:claude-haiku-4-5", 0.0022),
        ("local:mine", 0.0026),
        ("ollama:free", 0),
    ],
)
def test_a_known_price_gives_a_cost(spec, usd):
    assert priced(spec, USED, CONFIG).cost == pytest.approx(usd)


def test_a_compatible_provider_is_priced_by_its_address():
    assert priced("groq:llama-3.3-70b-versatile", USED, CONFIG).cost > 0


def test_web_searches_are_part_of_the_cost():
    assert priced("anthropic:claude-haiku-4-5", USED, CONFIG, web_searches=2).cost == pytest.approx(0.0222)


@pytest.mark.parametrize(
    "spec", ["anthropic:unheard-of", "ollama:qwen3", "local:gpt-5.2", "sampling", "acp:x"]
)
def test_an_unknown_price_is_never_zero(spec):
    assert (priced(spec, USED, CONFIG).cost, priced(spec, USED, CONFIG).unpriced) == (None, 1500)
    assert priced(spec, Usage(cache_read=5), CONFIG).cost is None


async def test_a_request_is_priced_with_its_cache_writes(rig_for, server):
    server.respond = in_turn(
        Answer("Red.", input_tokens=1000, output_tokens=100, cache_read=2000, cache_write=400)
    )
    rig = rig_for("anthropic")
    await rig.run()
    assert rig.link.usage == Usage(
        1000, 100, 2000, 400, pytest.approx(0.0022), cache_saved_usd=pytest.approx(0.0017)
    )
    assert rig.link.models == ["anthropic:claude-haiku-4-5"]


async def test_openrouter_is_believed_about_what_it_charged(rig_for, server):
    server.respond = in_turn(Answer("Red.", charged=0.125))
    rig = rig_for("openrouter", "someone/unheard-of")
    await rig.run()
    assert rig.link.usage.cost == 0.125


async def test_a_request_announces_its_input_with_the_cached_part_priced_as_such(rig_for, server):
    read = Answer(calls=[Call("read", {"path": "notes.txt"})], input_tokens=0, cache_write=50_000)
    server.respond = in_turn(read, "Red.")
    rig = rig_for("anthropic")
    await rig.run("x" * 200_000)
    first, second = rig.link.expected
    assert (first.input, first.output) == (pytest.approx(50_000, rel=0.03), 32_000)
    assert (second.cache_read, second.output) == (50_000, 8_000)
    # Output costs 5 USD for a million tokens.
    assert first.usd == pytest.approx(0.0625 + 0.16, rel=0.01)
    assert second.usd == pytest.approx(0.005 + 0.04, rel=0.01)


def test_every_listed_price_is_worked_out_as_the_list_itself_would():
    from genai_prices import Usage as Counts
    from genai_prices import calc_price
    from genai_prices.data_snapshot import get_snapshot

    compared = 0
    for maker in ("anthropic", "openai", "google"):
        for model in get_snapshot().find_provider(None, maker, None).models:
            for sent in (1000, 300_000):
                counts = Counts(
                    input_tokens=sent + 30, output_tokens=7, cache_read_tokens=20, cache_write_tokens=10
                )
                ours = priced(f"{maker}:{model.id}", Usage(sent, 7, 20, 10), CONFIG)
                if ours.cost and not ours.estimated:
                    theirs = calc_price(counts, model.id, provider_id=maker).total_price
                    assert ours.cost == pytest.approx(float(theirs)), model.id
                    compared += 1
    assert compared > 200
