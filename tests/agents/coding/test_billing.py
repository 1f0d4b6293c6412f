"""Who pays for Claude Code. The statuses are those of its version 2.1.358."""

import json
import sys

import pytest

from mcp_workflows.agents.coding import open_coding_agent
from mcp_workflows.agents.coding.billing import environment_with
from mcp_workflows.cli.doctor.models import check_models
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal

PLAN = {"loggedIn": True, "authMethod": "claude.ai", "subscriptionType": "max"}
NOBODY = {"loggedIn": False, "authMethod": "none"}


def config_with(status, **provider):
    command = [sys.executable, "-S", "-c", f"print({json.dumps(status)!r})"]
    return Config(model="claude-code", providers={"claude-code": {"command": command, **provider}})


@pytest.mark.parametrize(
    ("status", "provider", "address", "key", "words"),
    [
        (PLAN, {}, "", None, "your Claude max plan"),
        ("error", {}, "", None, "did not tell"),
        (NOBODY, {}, "", "stray", "the key in ANTHROPIC_API_KEY, as it is not signed in"),
        (PLAN, {"api_key_env": "TEAM_KEY"}, "", "named", "the key in TEAM_KEY"),
        (PLAN, {}, "https://gateway.example/v1", "stray", "at gateway.example"),
    ],
)
def test_the_key_that_it_gets_is_the_one_that_doctor_names(
    monkeypatch, status, provider, address, key, words
):
    for name, value in {
        "ANTHROPIC_API_KEY": "stray",
        "TEAM_KEY": "named",
        "ANTHROPIC_BASE_URL": address,
    }.items():
        monkeypatch.setenv(name, value)
    config = config_with(status, **provider)
    payer = open_coding_agent("claude-code", config).payer()
    assert environment_with(payer.variables).get("ANTHROPIC_API_KEY") == key
    assert words in str(next(check_models(config, [])))


def test_a_named_key_that_is_not_set_is_refused():
    with pytest.raises(Refusal, match="Set TEAM_KEY"):
        open_coding_agent("claude-code", config_with(PLAN, api_key_env="TEAM_KEY"))
