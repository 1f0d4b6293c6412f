import tomllib

import pytest

from mcp_workflows.config.home import Home


@pytest.fixture
def file():
    Home.locate().config_dir.mkdir()
    return Home.locate().config_file


def test_a_budget_that_is_set_binds_the_next_run(cli, run):
    assert cli("config", "set", "budget_tokens", "500k").code == 0
    assert cli("config", "get", "budget_tokens").out == "500000\n"
    assert run("return budget.total", "--json").json["result"] == 500_000
    cli("config", "unset", "budget_tokens")
    assert cli("config", "get", "budget_tokens").out == "null\n"


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_and_line_ends_are_kept_and_a_new_key_goes_above_the_sections(cli, file, mark, end):
    lines = ["# mine", 'model = "mock"  # for now', "", "[tiers]", "# cheap", 'fast = "mock"']
    file.write_text(mark + end.join(lines), newline="")
    for key, value in {"model": "codex", "concurrency": "4", "tiers.deep": "codex:big"}.items():
        assert cli("config", "set", key, value).code == 0
    text = file.read_bytes().decode()
    assert {"# mine", 'model = "codex"  # for now', "# cheap"} <= set(text.split(end))
    tiers = {"fast": "mock", "deep": "codex:big"}
    assert tomllib.loads(text) == {"model": "codex", "concurrency": 4, "tiers": tiers}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["set", "concurency", "4"], "Did you mean concurrency?"),
        (["set", "concurrency", "-1"], "concurrency: Input should be greater than or equal to 1"),
        (["set", "workspaces", "/srv"], 'workspaces: write a list, as in ["a", "b"]'),
        (["set", "model.name", "x"], "Unset it first"),
        (["set", "temporal.address", "x"], "Give temporal as {address = …, git_remote = …}"),
        (["set", "two words", "1"], "not a key"),
        (["unset", "modle"], "Did you mean model?"),
        (["get", "modle"], "Did you mean model?"),
    ],
)
def test_a_mistake_names_key_and_fix_and_changes_nothing(cli, file, arguments, words):
    file.write_text('model = "mock"\n')
    done = cli("config", *arguments)
    assert done.code == 2
    assert words in done.err
    assert file.read_text() == 'model = "mock"\n'


def test_several_mistakes_can_be_mended_one_at_a_time(cli, file):
    file.write_text("modle = 'mock'\nconcurrency = 0\n")
    assert cli("config", "set", "concurrency", "0").code == 2
    assert cli("config", "set", "concurrency", "2").code == 0
    assert cli("config").code == 2
    assert cli("config", "unset", "modle").code == 0
    assert "\nconcurrency = 2\n" in cli("config").out


def test_a_key_is_kept_as_text_for_the_user_alone_and_never_shown(cli, file):
    outputs = [
        cli("config", "set", "providers.local.api_key", "987654321"),
        cli("config", "set", "temporal", '{address = "localhost:7233", git_remote = "origin"}'),
        cli("config", "show"),
        cli("config", "get", "providers.local"),
    ]
    assert tomllib.loads(file.read_text())["providers"] == {"local": {"api_key": "987654321"}}
    assert file.stat().st_mode & 0o777 == 0o600
    assert all(done.code == 0 and "987654321" not in done.out for done in outputs)
    assert cli("config", "path").out == f"{file}\n"
