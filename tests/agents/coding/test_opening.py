import sys

import pytest

from mcp_workflows.agents.coding import is_coding_agent, open_coding_agent
from mcp_workflows.config.settings import Config, Provider
from mcp_workflows.domain.errors import Refusal

CONFIG = Config(providers={"mine": Provider(command=("sh",)), "gone": Provider(command=("~/no-such-agent",))})


def test_only_their_own_specs_are_coding_agents():
    assert all(map(is_coding_agent, ["codex", "codex:gpt-5.5", "claude-code:opus", "acp:x", "acp:x:a/b:c"]))
    assert not any(map(is_coding_agent, ["openai:codex", "codex-mini", "claude", "mock", ""]))


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ("claude-code", "npm install -g @anthropic-ai/claude-code"),
        ("codex:gpt-5.5", "npm install -g @openai/codex"),
        ("acp:gemini", "npm install -g @google/gemini-cli"),
        ("acp:opencode", "npm install -g opencode-ai"),
        ("acp:gone", "correct command under [providers.gone]"),
        ("acp:goose", "[providers.goose] command ="),
        ("acp", "[providers.NAME] command ="),
    ],
)
def test_a_missing_program_is_refused_with_the_fix(spec, fix, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal) as refusal:
        open_coding_agent(spec, CONFIG)
    assert fix in str(refusal.value)


def test_a_missing_extra_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "acp", None)
    with pytest.raises(Refusal, match=r"uv tool install .*\[acp\]"):
        open_coding_agent("acp:mine", CONFIG)
