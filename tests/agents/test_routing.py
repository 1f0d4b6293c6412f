"""Which model a call gets."""

import tomllib

import pytest

from mcp_workflows.agents.routing import Router, can_search, default_model
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import Refusal

CONFIG = Config.model_validate(
    tomllib.loads("""
        model = "anthropic:middle"
        allowed_models = ["openrouter:qwen/*", "ollama:llama3:8b"]
        [tiers]
        fast = "cheap"
        deep = { model = "anthropic:large", effort = "high" }
        [aliases]
        cheap = { model = "openai:small", effort = "low" }
        fable = "google:other"
    """)
)


def route(default="anthropic:middle", config=CONFIG, warnings=None, pinned=False, **asked):
    router = Router(config, default, ([] if warnings is None else warnings).append, pinned=pinned)
    return router.route(*(asked.get(name) for name in ("tier", "model", "provider", "effort")))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, Route("anthropic:middle")),
        ({"tier": "standard"}, Route("anthropic:middle")),
        ({"tier": "fast"}, Route("openai:small", "low")),
        ({"effort": "max"}, Route("anthropic:middle", "max")),
        ({"model": "cheap", "effort": "off"}, Route("openai:small", "off")),
        ({"model": "haiku"}, Route("openai:small", "low")),
        ({"model": "sonnet"}, Route("anthropic:middle")),
        ({"model": "opus"}, Route("anthropic:large", "high")),
        ({"model": "fable"}, Route("google:other")),
        ({"model": "inherit"}, Route("anthropic:middle")),
        ({"model": "anthropic/large"}, Route("anthropic:large")),
        ({"model": "large"}, Route("anthropic:large")),
        ({"model": "ollama:llama3:8b"}, Route("ollama:llama3:8b")),
        ({"model": "openrouter/qwen/qwen3"}, Route("openrouter:qwen/qwen3")),
        ({"provider": "openrouter", "model": "qwen/qwen3"}, Route("openrouter:qwen/qwen3")),
        ({"provider": "openai"}, Route("openai:small")),
    ],
)
def test_tiers_aliases_and_allowed_models_resolve(asked, expected):
    assert route(**asked) == expected


@pytest.mark.parametrize(
    "asked",
    [
        {"model": "anthropic:claude-opus-4-5"},
        {"model": "openrouter:meta/llama"},
        {"model": "qwen/*"},
        {"model": "gpt-5.5"},
        {"model": "codex"},
        {"model": "mock"},
        {"provider": "openai", "model": "large"},
        {"provider": "openrouter"},
    ],
)
def test_a_model_that_the_user_has_not_allowed_is_refused(asked):
    with pytest.raises(Refusal, match=r"not allowed.*allowed_models"):
        route(**asked)


def test_a_bare_id_of_a_known_family_runs_as_its_tier_with_a_warning():
    warnings = []
    assert route(model="claude-opus-4-1", warnings=warnings) == Route("anthropic:large", "high")
    assert "tier deep" in warnings[0]


def test_a_script_for_any_bare_model_can_be_tried_on_mock():
    warnings = []
    assert route("mock", model="gpt-5.5", warnings=warnings) == Route("mock")
    assert "gpt-5.5" in warnings[0]


def test_a_model_given_for_this_run_outranks_the_standard_tier():
    config = Config.model_validate({"tiers": {"standard": "ollama:usual"}})
    assert route("ollama:given", config) == Route("ollama:usual")
    assert route("ollama:given", config, pinned=True) == Route("ollama:given")


def test_the_flag_outranks_the_variable_which_outranks_the_config(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert (default_model(Config()), default_model(CONFIG)) == (None, "anthropic:middle")
    monkeypatch.setenv("MCP_WORKFLOWS_MODEL", "mock")
    assert (default_model(CONFIG), default_model(CONFIG, "codex")) == ("mock", "codex")


def test_a_tiers_configured_effort_outranks_the_one_given_with_it():
    assert route(tier="deep", effort="low") == Route("anthropic:large", "high")
    assert route(tier="standard", effort="low") == Route("anthropic:middle", "low")


def test_the_standard_tier_with_an_effort_stays_on_a_model_given_for_the_run():
    config = Config(tiers={"standard": {"model": "anthropic:middle", "effort": "high"}})
    asked = {"tier": "standard", "effort": "low"}
    assert route("openai:mine", config, pinned=True, **asked) == Route("openai:mine", "high")


def test_only_some_models_can_search():
    can = ["mock", "codex", "cheap", "anthropic:large", "google:gemini-3.8-flash"]
    cannot = ["sampling", "ollama:qwen3", "openai-chat:gpt-5.2", "google:gemini-2.5-pro"]
    assert [spec for spec in can + cannot if can_search(spec, CONFIG)] == can


@pytest.mark.parametrize(
    ("default", "asked", "expected"),
    [
        ("claude-code", {}, "claude-code"),
        ("claude-code", {"tier": "fast"}, "claude-code:haiku"),
        ("claude-code", {"model": "haiku"}, "claude-code:haiku"),
        ("claude-code", {"model": "claude-code:opus"}, "claude-code:opus"),
        ("claude-code", {"tier": "standard", "effort": "low", "pinned": True}, "claude-code:sonnet"),
        ("codex", {"tier": "deep"}, "codex:astra"),
        ("acp:gemini", {"model": "haiku"}, "acp:gemini:flash-lite"),
        ("claude-code:haiku", {"tier": "deep"}, "claude-code:haiku"),
        ("acp:opencode", {"tier": "fast"}, "acp:opencode"),
    ],
)
def test_a_coding_agents_tiers_are_its_own_models(default, asked, expected):
    assert route(default, Config(), **asked).model == expected


def test_a_configured_tier_outranks_a_coding_agents_own():
    config = Config(tiers={"fast": "ollama:small", "deep": {"effort": "max"}})
    assert route("codex", config, tier="fast") == Route("ollama:small")
    assert route("codex", config, tier="deep") == Route("codex:astra", "max")
