from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import read_dollars, read_tokens
from mcp_workflows.domain.errors import Refusal


def load(content):
    home = Home.locate()
    home.config_dir.mkdir(exist_ok=True)
    home.config_file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(home)


def test_without_a_file_the_defaults_hold():
    config = load_config(Home.locate())
    assert (config.model, config.max_access, config.allow_web) == (None, "write", True)
    assert (config.concurrency, config.max_agent_calls, config.max_wait_seconds) == (16, 1000, 45)
    assert (config.budget_usd, config.unpriced_token_cap) == (25, 5_000_000)


def test_a_bom_crlf_and_no_final_newline_change_nothing():
    clean = 'workspaces = ["~/é"]\n[tiers]\nfast = "mock"\ndeep = {model = "codex", effort = "high"}\n'
    config = load("\ufeff" + clean.replace("\n", "\r\n").rstrip())
    assert config == load(clean)
    assert config.workspaces == (Path.home() / "é",)
    assert (config.tiers["fast"].model, config.tiers["deep"].effort) == ("mock", "high")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("model = mock", "(at line 1, column 9). Text needs straight quotes"),
        ("budget_tokens = 500k", 'as in budget_tokens = "500k"'),
        ("model = 'a'\nmodel = 'b'", "set twice"),
        (r'workspaces = ["C:\Users"]', "single quotes"),
        (r'workspaces = ["C:\src"]', "single quotes"),
        ('model = "mock"'.encode("utf-16"), "Save it again as UTF-8"),
        ("budgetUsd = 1", "budgetUsd: no such key. Did you mean budget_usd?"),
        ("[providers.a]\nbaseurl = 'x'", "providers.a.baseurl: no such key. Did you mean base_url?"),
        ("[tiers]\nconcurrency = 4", "move it above the first [section]"),
        ("[providers.a]\nmodel = 'x'", "move it above the first [section]"),
        ("[tiers]\nquick = 'x'", "tiers.quick: Input should be 'fast', 'standard' or 'deep'"),
        ("[tiers.fast]\nmodel = 4", "tiers.fast.model: write text, in quotes"),
        ("tiers = 'fast'", "tiers: write a [section]"),
        ("max_access = 'all'", "max_access: Input should be 'read', 'write' or 'full'"),
        ("concurrency = 257", "concurrency: Input should be less than or equal to 256"),
        ("read_paths = ['lib']", "read_paths.0: write an absolute path"),
        ("read_paths = ['~nobody-at-all/lib']", "read_paths.0: write an absolute path"),
        ("budget_usd = 0", 'budget_usd: write an amount in USD above 0, such as 10 or 2.50, or "off"'),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(content, words):
    with pytest.raises(Refusal) as refusal:
        load(content)
    assert str(Home.locate().config_file) in str(refusal.value)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("written", "tokens"),
    [("500k", 500_000), ("1.5M", 1_500_000), ("2 m", 2_000_000), (1e6, 1_000_000), (" OFF", "off")],
)
def test_tokens_are_read_as_people_write_them(written, tokens):
    assert read_tokens(written) == tokens


@pytest.mark.parametrize("written", ["200.000", "1,5m", "0", "-5", "k", "", True, "9" * 400])
def test_tokens_that_could_be_misread_are_refused(written):
    with pytest.raises(ValueError, match="500k"):
        read_tokens(written)


@given(st.integers(1, 10**12))
def test_any_amount_reads_back_however_it_is_grouped(amount):
    assert {read_tokens(text) for text in (amount, f"{amount:,}", f"{amount:_}")} == {amount}
    assert read_dollars(f"${amount / 100:.2f}") == amount / 100


def test_without_an_override_the_platforms_folders_are_used(monkeypatch):
    monkeypatch.delenv("MCP_WORKFLOWS_HOME")
    home = Home.locate()
    assert home.config_file.parent.name == home.runs.parent.name == "mcp-workflows"
    assert home.runs.is_relative_to(Path.home().resolve())
